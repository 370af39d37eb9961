"""The largest input that is read. docs/input.md states the same numbers."""

MAX_FEATURES = 8192
MAX_MESSAGE_BYTES = 16 * 2**20  # also a line of a file
MAX_DEPTH = 16  # how deep a feature may lie in a message
MAX_NAME_LENGTH = 256  # of a field's dotted path
MAX_ID_LENGTH = 256  # longer ids are cut, so that an output message stays small
MAX_KEY_BYTES = 32 << 10  # a longer key could make an assignment too large to publish

# What one message may expand to. A batch holds at least one message, so these bound a batch's memory too.
MAX_ROWS = 100_000
MAX_VALUES = 4_000_000  # rows times features, or times the fields that each row inherits
MAX_REPEATED_KEY_BYTES = 32 << 20  # rows times the key's length, since each assignment repeats the key

MAX_WATCHED = 512  # fields of a layout that are not features
MAX_UNKNOWN = 64  # fields of one message that the layout does not know
MAX_STEPS = 64  # of an envelope
