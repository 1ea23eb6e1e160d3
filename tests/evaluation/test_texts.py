"""Transcripts are found in the layouts of published corpora, and read as editors and spreadsheets save them."""

from pathlib import Path

import pytest

import torch_kudio as tk
from torch_kudio.evaluation.corpus.pairing import pair


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(files, encoding="utf-8"):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text.encode(encoding))


def audio(*names):
    """Pairing opens no audio, so these files are empty."""
    save(dict.fromkeys(names, ""))


def texts(files, text=None, **options):
    return {recording.id: recording.text for recording in pair(None, files, text=text, **options).recordings}


@pytest.mark.parametrize("audio_folder", ["TIMIT", "TIMIT/TEST", "TIMIT/TEST/DR1", "copy"])
@pytest.mark.parametrize("text_folder", ["TIMIT", "TIMIT/TEST", "TIMIT/TEST/DR1"])
def test_timit(audio_folder, text_folder):
    said = {"FAKS0/SA1": "She had your suit.", "FAKS0/SX43": "Elderly people.", "MDAB0/SA1": "She had a suit."}
    for name, text in said.items():
        audio(f"TIMIT/TEST/DR1/{name}.WAV", f"copy/enhanced/{name.lower()}.wav")
        save({f"TIMIT/TEST/DR1/{name}.TXT": f"0 63488 {text}\n"})
    save(
        {
            "TIMIT/DOC/PROMPTS.TXT": "; The prompts\nShe had your suit. (sa1)",
            "TIMIT/TRAIN/DR1/FCJF0/SA1.TXT": "0 9999 x",
        }
    )
    assert list(texts(audio_folder, text_folder).values()) == list(said.values())


def test_numbers_are_removed_only_from_timit():
    audio("a/code.wav", "a/other.wav", "a/SA1.wav")
    save({"t/code.txt": "0 1234 is the code", "t/other.txt": "hello", "t/SA1.txt": "0 46797 She had"})
    assert texts("a", "t") == {"code": "0 1234 is the code", "other": "hello", "SA1": "She had"}


def test_another_speakers_text_is_not_taken():
    audio("a/one/SA1.wav", "a/two/SA1.wav", "flat/SA1.wav")
    save({"t/TEST/one/SA1.txt": "first", "t/TEST/three/SA1.txt": "third"})
    assert texts("a", "t") == {"one/SA1": "first", "two/SA1": None}
    with pytest.raises(tk.InputError, match="No name among the texts"):
        texts("flat", "t")


def test_librispeech():
    audio("Libri/dev/84/12/84-12-0000.flac", "Libri/dev/84/12/84-12-0001.flac")
    save({"Libri/dev/84/12/84-12.trans.txt": "84-12-0000 GO DO YOU HEAR\n84-12-0001 BUT IN LESS\n"})
    save({"Libri/SPEAKERS.TXT": "84 | F | Renée"}, "latin-1")
    assert list(texts("Libri/dev", "Libri").values()) == ["GO DO YOU HEAR", "BUT IN LESS"]


NAMES = ["84_12_000007_000001", "84_12_000008_000000"]
ORIGINAL = ['"Mr. Dantes, 2 men', 'Dr. Who," said he.']
NORMALIZED = ['"mister Dantes, two men', 'doctor Who," said he.']


@pytest.fixture
def libritts():
    chapter = "TTS/dev/84/12"
    rows = ["\t".join(cells) for cells in zip(NAMES, ORIGINAL, NORMALIZED, strict=True)]
    save({f"{chapter}/84_12.trans.tsv": "\n".join(rows), "joined": "\n".join(rows), "TTS/speakers.tsv": "READER\tNAME"})
    save({f"{chapter}/84_12.book.tsv": "".join(f"{row}\ttrue\t0.5\t2.5\t11.3\n" for row in rows)})
    for name, original, normalized in zip(NAMES, ORIGINAL, NORMALIZED, strict=True):
        audio(f"{chapter}/{name}.wav", f"flat/{name}.wav")
        save({f"{chapter}/{name}.original.txt": original, f"{chapter}/{name}.normalized.txt": normalized})


@pytest.mark.parametrize("files", ["TTS", "TTS/dev", "flat"])
@pytest.mark.parametrize("text", ["TTS", "TTS/dev/84/12/84_12.trans.tsv", "TTS/dev/84/12/84_12.book.tsv", "joined"])
def test_libritts(libritts, files, text):
    assert list(texts(files, text).values()) == NORMALIZED
    assert list(texts(files, text, match=r"\d+_\d+_\d+_\d+").values()) == NORMALIZED


def test_libritts_gives_the_original_text_on_request_or_if_it_has_no_other(libritts):
    assert list(texts("flat", "TTS", strip=".original").values()) == ORIGINAL
    for pattern, expected in (("*.normalized.txt", NORMALIZED), ("*.trans.tsv", ORIGINAL)):
        for file in Path("TTS").rglob(pattern):
            file.unlink()
        assert list(texts("flat", "TTS").values()) == expected


@pytest.mark.parametrize("files", ["VCTK", "VCTK/wav48"])
@pytest.mark.parametrize("text", ["VCTK", "VCTK/txt", "kaldi"])
@pytest.mark.parametrize("strip", [(), "_mic1"])
def test_both_microphones_of_vctk_take_the_one_text(files, text, strip):
    audio(*(f"VCTK/wav48/{name}_mic{mic}.flac" for name in ("p225/p225_001", "p315/p315_001") for mic in (1, 2)))
    save({"VCTK/txt/p225/p225_001.txt": "Please call Stella.\n", "kaldi": "p225_001 Please call Stella."})
    assert list(texts(files, text, strip=strip).values()) == ["Please call Stella."] * 2 + [None] * 2


def test_a_microphones_own_text_comes_first():
    audio("a/x_mic1.wav", "a/x_mic2.wav")
    assert texts("a", {"x": "both", "x_mic2": "own"}) == {"x_mic1": "both", "x_mic2": "own"}


def test_only_the_texts_that_are_needed_must_be_utf8():
    audio("a/u0.wav")
    save({"t/u0.txt": "café"})
    save({"t/README.txt": "© Renée"}, "latin-1")
    save({"t/notes.txt": "notes"}, "utf-16")
    assert texts("a", "t") == {"u0": "café"}
    save({"t/u0.txt": "café"}, "latin-1")
    with pytest.raises(tk.InputError, match=r"u0\.txt is not UTF-8"):
        texts("a", "t")


@pytest.mark.parametrize(
    "content",
    [
        "u0 Yes, sir.\nu1\n",
        "\ufeffu0\tYes, sir.\t\t\r\n\r\nu1\t\t\t\r\n",
        "clips/u0.wav   Yes, sir.\nclips/u1.wav\n",
        'id,text\nu0,"Yes, sir."\nu1,\n',
        "Test set\n\nFile Name;Speaker;Transcript\nclips\\u0.WAV;a;Yes, sir.\nclips\\u1.WAV;b\n",
        "ID\tText\nu0\tYes, sir.\nu1\t\n",
    ],
)
def test_files_of_texts(content):
    audio("a/u0.wav", "a/u1.wav")
    save({"text": content})
    assert texts("a", "text") == {"u0": "Yes, sir.", "u1": ""}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("u0\tspeaker\tYes, sir.\n", "more than two columns"),
        ("id,text\nu0,Yes, sir.\n", "line 2: 3 cells under 2"),
        ("id,text,Text\nu0,a,b\n", "more than one column is named text"),
        ("u0 yes\nu0 no\n", "two different texts for 'u0'"),
        ("u0,Yes sir\n", "No name among the texts.*headings id"),
        ("", "there are none"),
    ],
)
def test_files_of_texts_that_are_not_clear(content, message):
    audio("a/u0.wav")
    save({"text": content})
    with pytest.raises(tk.InputError, match=message):
        texts("a", "text")


@pytest.mark.parametrize(
    "sentences",
    [
        ['"Stop, he said.', "Plain.", "Also plain."],
        ['"Stop, he said.', 'And go."', "Plain."],
        ['"Stop," he said.', 'A 12" disc, "big', '"'],
    ],
)
@pytest.mark.parametrize("votes", ["", "\t2"])
def test_a_lone_quote_in_a_tab_separated_table_is_text(sentences, votes):
    audio("u0.mp3", "u1.mp3", "u2.mp3")
    rows = "".join(f"\nabc\tu{index}.mp3\t{sentence}{votes}" for index, sentence in enumerate(sentences))
    save({"cv.tsv": f"client_id\tpath\tsentence\tvotes{rows}", "m.tsv": f"client_id\testimate\ttext\tvotes{rows}"})
    assert list(texts(".", "cv.tsv").values()) == sentences
    assert list(texts("m.tsv").values()) == sentences


def test_a_lone_quote_in_a_long_table():
    audio("u0.wav")
    rows = "".join(f"u{index}.wav\t{'word ' * 20}\n" for index in range(2, 2000))
    save({"m.tsv": f'estimate\ttext\nu0.wav\t"Stop\nu1.wav\tHe said, "go\n{rows}'})
    found = texts("m.tsv")
    assert (len(found), found["u0"], found["u1"]) == (2000, '"Stop', 'He said, "go')


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
@pytest.mark.parametrize("text", ["One,\ntwo, three; four, five", 'He said "go,"\nto 1,000 men, twice', "a\n\nb, c"])
def test_a_quoted_text_of_several_lines(delimiter, text):
    audio("u0.wav", "u1.wav")
    quoted = text.replace('"', '""')
    save({"m.csv": f'estimate{delimiter}text\r\nu0.wav{delimiter}"{quoted}" \r\nu1.wav{delimiter}next\r\n'})
    assert texts("m.csv") == {"u0": text, "u1": "next"}


@pytest.mark.parametrize(
    "table",
    [
        'estimate,text\nu0.wav,"one\nu1.wav,two\n',
        'estimate,text\nu0.wav,"one\nu1.wav, two\n',
        'estimate,text\nu0.wav,"one\nu1.wav,"two"\n',
        'estimate,text\nu0.wav,"one\nu1.wav,two"\n',
        'estimate, text\nu0.wav, "one\nu1.wav, two"\n',
        'estimate,text,noise\nu0.wav,"one,bus\nu1.wav,two",car\n',
        'estimate\n"u0.wav\nu1.wav"\n',
    ],
)
def test_a_quote_that_swallows_rows_is_refused(table):
    audio("u0.wav", "u1.wav")
    save({"m.csv": table})
    with pytest.raises(tk.InputError, match="line 2: a quote is not closed"):
        texts("m.csv")


def test_a_file_without_a_text_does_not_take_another_speaker_s():
    audio("wav/alice/001.wav", "wav/alice/002.wav")
    save({"txt/alice/002.txt": "Hers.", "txt/bob/001.txt": "His."})
    assert texts("wav", "txt") == {"alice/001": None, "alice/002": "Hers."}
