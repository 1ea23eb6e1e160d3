"""The cards of the worst files: which files get one, what each says, and how they share the page's bytes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ...rows import Row
from ...text import counted
from ..summary import ScoreArrays
from ..worst import RankedFile, Ranking
from .excerpts import Choice, Excerpt, excerpt_of

_NO_ROOM = "This file has no audio, because the page would be too large. Make a page with fewer systems to hear it."


@dataclass
class Card:
    """One file, or one of its stems or sources."""

    focus: Row  # The row that has put it on the page.
    rows: list[Row]  # Those of all systems.
    tags: list[str] = field(default_factory=list)  # One for each list that it is in.
    excerpt: Excerpt = field(default_factory=lambda: Excerpt([]))

    @property
    def texts(self) -> list[str]:
        """The texts that WER or CER was scored against."""
        return list(dict.fromkeys(text for row in self.rows for text in row.texts_of("text")))


def make_cards(arrays: ScoreArrays, ranking: Ranking) -> list[Card]:
    """A card for each file in the ranking, without audio."""
    cards: dict[tuple[str, str | None], Card] = {}
    for title, ranked_files in ranking.lists.items():
        for ranked in ranked_files:
            file = ranked.row.file_and_source
            if file not in cards:
                cards[file] = Card(ranked.row, [row for row in arrays.rows if row.file_and_source == file])
            cards[file].tags.append(_tag(title, ranked, ranking, arrays))
    return list(cards.values())


def add_audio(cards: Sequence[Card], budget: float) -> None:
    """Give each card an equal share of the bytes that the cards before it have left."""
    for index, card in enumerate(cards):
        excerpt = excerpt_of(card.rows, card.focus, budget / (len(cards) - index))
        if excerpt.size > max(budget, 0):
            silent = [Choice(choice.name, choice.row, choice.source, []) for choice in excerpt.choices]
            excerpt = Excerpt(silent, caption=_NO_ROOM)
        card.excerpt = excerpt
        budget -= excerpt.size


def score_of(choice: Choice, ranking: Ranking) -> str:
    """A signal's own score by the ranking metric, which is empty if it has none."""
    row = choice.row
    if row is None or row not in ranking.scored_rows:
        return ""
    name = ranking.output.name
    if choice.source is not None and name in row.by_source:
        return ranking.printed(row.of_source(name, choice.source))
    score = ranking.printed(row.scores[name])
    covers_several_sources = choice.source is not None or name in row.by_source
    return f"{score} over all sources" if covers_several_sources else score


def about_ranking(arrays: ScoreArrays, ranking: Ranking) -> list[str]:
    """What the cards leave unsaid: that no file has lost against the baseline, or that some could not be ranked."""
    metric = ranking.output.label
    sentences = []
    if arrays.baseline_of and not ranking.has_losses:
        columns = [column for column in arrays.columns.values() if column.output.name == ranking.output.name]
        compared = {row for column in columns for row in column.differences if row in ranking.scored_rows}
        if compared:
            pairs = counted(len(compared), "comparison")
            sentences.append(f"No score in {metric} is worse than the baseline's, in {pairs}.")
        else:
            sentences.append(f"No score in {metric} can be compared with the baseline's.")

    unscored = sum(row not in ranking.scored_rows for row in arrays.rows)
    if unscored:
        sentences.append(f"The ranking leaves out {counted(unscored, 'row')} without a score in {metric}.")
    return sentences


def _tag(title: str, ranked: RankedFile, ranking: Ranking, arrays: ScoreArrays) -> str:
    system = ranked.row.system
    tag = f"{title}: {system} {ranking.printed(ranked.value)}"
    if ranked.difference is None:
        return tag
    return f"{tag} ({ranking.printed(ranked.difference, '+')} vs {arrays.baseline_of[system]})"
