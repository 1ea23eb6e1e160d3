"""From rows of scores to summaries, tables, plots and stored results. Only a page with audio imports torch."""
