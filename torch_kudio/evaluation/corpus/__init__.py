"""Works out which files belong together. Nothing here opens audio or imports torch.

`pairing.pair` is the entry point, and returns the `Corpus` of `recordings`. Its steps are:

1. `systems` names the systems and the baseline.
2. `references` makes a recording of each reference, and `estimates` finds each system's files for it. For music,
   `tracks` does both, by the conventions in `stems`.
3. `texts` adds the transcripts.

`listing` and `manifest` read what the user gave, and `names` decides when two names are the same.
"""
