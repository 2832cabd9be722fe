"""Data about tastes: labelled turns for a filter, and dialogues for a memory."""
