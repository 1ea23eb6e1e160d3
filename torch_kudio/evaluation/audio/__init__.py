"""From audio files to padded batches.

`loading` makes a `Clip` of each system's audio for each recording. It has `reading` decode the files as the options
ask, and `fitting` fit each estimate to its reference. `batches` then groups the clips by length.
"""
