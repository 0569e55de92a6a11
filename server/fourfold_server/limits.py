"""Every limit on what a caller may send or ask. docs/limits.md explains them."""

MIB = 1 << 20

MONITORS = 1_000
MONITOR_BYTES = MIB  # Of its settings.
CLASSES = 2_000
NAME_LENGTH = 128  # Of monitors, classes, producers, events, and segment keys and values.
BINS = 1 << 20  # Over all the classes of a monitor.
SEGMENT_COMBINATIONS = 20_000
EXTRA_VERSIONS = 1_000  # Segments that versions may take past a monitor's `max_segments`.
SEGMENTS_EVER = 31_000  # Idle ones included. With the extra versions, their numbers fit 15 bits.
IDLE_SEGMENT_PERIODS = 3  # Whole periods of 30 days with no row, after which one frees its slot.
SEGMENT_KEYS = 16
CUTOFFS = 20
ABSTENTIONS = 20
EVENTS = 100
GAUGE_WINDOWS = 8
GAUGE_SERIES = 100_000

BATCH_BYTES = 4 * MIB
HTTP_BODY_BYTES = 8 * MIB
BATCH_ROWS = 1_000_000
LIST_ITEMS = 10_000
GRADED_ITEMS = 100_000  # Of one list, over all its judgements.
GRADE = 1e15
EXPONENTIAL_GRADE = 100
WEIGHT = 1e15  # And amount.
VALUE = 1e30  # Of a regression, either way from zero. Fourth powers of it still fit a float.
FUTURE_SECONDS = 3_600
SEQUENCE_GAPS = 1_000
PRODUCER_MEMORY_SECONDS = 30 * 86_400

REMOVED_IDS = 10_000  # In one request.
REMOVAL_CONDITIONS = 32  # Segment values that one removal names.
REWRITTEN_BYTES = 256 * MIB  # Of counts that one removal by segment keeps, and so writes again.

STREAMS = 2_000
CALLS_WAITING = 2 * STREAMS  # Arrived, and not yet begun. A whole fleet may reconnect at once.
STREAM_WINDOW_BYTES = 64 << 10  # What a stream can send ahead while it is not being read.
BYTES_BEING_READ = 48 * MIB
BYTES_IN_FLIGHT = 48 * MIB  # Read, and not yet committed. Past this, streams are left unread.
MOST_BYTES_IN_FLIGHT = 112 * MIB  # Past this, a batch that was already being read is turned away.
# Reads are ended if memory is over the first of these, and has just grown by the second.
UNGUARDED_BYTES, SURGE_BYTES = 320 * MIB, 128 * MIB
ACKS_OWED = 20_000
ACKS_OWED_PER_STREAM = 2_048
ACKS_OWED_WHEN_CROWDED = 16  # For each stream, while all together are owed more than `ACKS_OWED`.
QUERIES_WAITING = 256

SLICES = 5_000
SLICE_METRICS = 100
SLICES_TIMES_CLASSES = 50_000
QUERY_BINS = 1 << 22  # Over all the slices and classes of a query.

COST = 1e15  # Either way from zero. Also of a weight in a composite.
COMPOSITES = 20
COMPOSITE_TERMS = 100
GATES = 100
COMPARED_METRICS = 500
BAND_CUTS = 100
CURVE_POINTS = 20_000
POINTS_IN_ALL_SLICES = 100_000
RESAMPLES = 10_000
RESAMPLED_CELLS = 150_000_000  # Resamples times bins and confusion cells, over all slices.

SPANS = 1_000  # In one batch.
