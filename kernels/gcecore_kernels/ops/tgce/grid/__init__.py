"""TGCE on a `Grid`: masks, tokens and tags, read where they lie."""
