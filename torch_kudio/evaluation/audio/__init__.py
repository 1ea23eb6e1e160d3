"""From audio files to padded batches: decoding, fitting each estimate to its reference, and batching by length."""
