"""Generated from goreplay/internal/abi, which explains each, by `go generate ./...`."""

MAX_LIST_LENGTH = 68719476736
MAX_POOLS = 64
MAX_VALUE_SIZE = 2147483648
NO_LIMIT = 9223372036854775807
MISTAKE_BREAKS = 1
MISTAKE_FINAL_STARTS = 2
MISTAKE_IN_PLACE = 4
MISTAKE_UNMOVED = 8
MISTAKE_REFUSED = 16
LONG_RUN = 100000
HEAR_AND_ADD = 0
ONLY_HEAR = 1
ADD_ANYWAY = 3
MANY_DRAWS = 5000000
ONLY_ADD = 2
NO_STREAM = -9223372036854775808
NOT_GIVEN = -2
NO_AGENT = -1
FLAG_TERMINATED = 1
FLAG_TRUNCATED = 2
FLAG_FIRST = 4
FLAG_REMOVED = 8
SEARCH_REJECT = 0
SEARCH_WALK_BACK = 1
SEARCH_CONSECUTIVE = 2
SEGMENTS_UNIFORMLY = 0
SEGMENTS_WITHOUT_LAST_SLOT = 1
MIN_INDEXED_SIZE = 256
LEDGER_HEAD = 3
LEDGER_WORDS = 4
COPY_NOW = 0
COPY_SOON = 1
COPY_AHEAD = 2
WIRE_BYTES_A_FRAME = 4
ROW_PARTS = (
    "next_obs",
    "obs",
    "action",
    "extras",
    "agents",
    "reward",
    "link",
)
ADD_SPANS = (
    "mistakes",
    "terminated",
    "truncated",
    "error",
    "next_obs",
    "obs",
    "action",
    "extras",
    "agents",
    "reward",
)
ADD_MANY_SPANS = (
    "ids",
    "where",
    "streams",
    "terminated",
    "truncated",
    "error",
    "next_obs",
    "obs",
    "action",
    "extras",
    "agents",
    "reward",
)
READ_SPANS = (
    "wanted",
    "weights",
    "ids",
    "reward",
    "discount",
    "terminated",
    "truncated",
    "valid",
    "is_first",
    "next_obs",
    "obs",
    "action",
    "extras",
    "agents",
)
STRATEGIES = (
    "future",
    "final",
    "episode",
)
MASS_FIGURES = (
    "total",
    "smallest",
    "largest",
    "before_last",
    "positive",
    "size",
)
LINK_COLUMNS = (
    ("previous", "uint32"),
    ("next", "uint32"),
    ("flags", "uint8"),
)
