"""Which files belong together. Nothing here opens audio or imports torch."""
