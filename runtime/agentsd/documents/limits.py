"""The limits on reading one document."""

MOST_BYTES = 16 * 2**20
MOST_UNPACKED_BYTES = 32 * 2**20  # of a docx's XML
MOST_CHARS = 5_000_000
MOST_MEMORY_BYTES = 512 * 2**20
MOST_SECONDS = 20  # of a processor's time, so that a busy machine refuses no more than an idle one
