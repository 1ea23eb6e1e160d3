"""Works out which files belong together. Nothing here opens audio or imports torch.

`pairing.pair` is the entry point, and returns the `Corpus` of `recordings`. Its steps are:

1. `systems` names the systems and the baseline.
2. `references` makes a recording of each reference, and `estimates` finds each system's files for it. For music,
   `tracks` does both, by the conventions in `stems` and the user's `stem_rules`.
3. `texts` adds the transcripts, and `labels` the fields of the files' names.

`listing` and `manifest` read what the user gave, `patterns` reads fields from the paths in a listing, and `names`
decides when two names are the same. `lister` does all three for the steps above.
"""
