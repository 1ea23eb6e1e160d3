"""From rows of scores to summaries, tables, plots and stored results. Nothing here imports torch."""
