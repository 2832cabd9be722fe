"""A person's own chats, from the files that chat programs and spreadsheets write."""

from memlib.datasets.chats.importing import Report, export_lines, import_chats, read_chats

__all__ = ["Report", "export_lines", "import_chats", "read_chats"]
