"""Reads the text of PDF, docx, HTML and CSV files, for knowledge and for attachments."""
