// The double's devices, memory and streams.
//
// Work is queued, and runs only when the host waits for it or for something that depends on it. A missing wait thus
// gives wrong data every time. A misuse that a real driver might let pass ends the process with a message.

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEVICES 3
#define STREAMS 32
#define REQUIRE(condition, ...) \
    ((condition) ? (void)0 : (fprintf(stderr, "CUDA double: " __VA_ARGS__), fputc('\n', stderr), abort()))

// Tests set these.
int double_version = 12040;
int double_init_status;
int double_calls_until_failure;  // If positive, the call that counts it down to 0 fails.
int double_ignores_event_synchronize, double_ignores_stream_synchronize;
size_t double_capacity = 256 << 20;

// Tests read these.
int double_allocations, double_pinned, double_events, double_contexts;
int double_transfers_in_flight, double_most_transfers_in_flight;
size_t double_bytes_downloaded;

typedef struct { size_t used; int retained; } Context;
static Context contexts[DEVICES];
static __thread Context *context_stack[16];
static __thread int context_depth;

static Context *current(void) {
    REQUIRE(context_depth > 0, "no context is current");
    return context_stack[context_depth - 1];
}

// Memory. The host cannot read a device address, and none is used twice.

typedef struct Block {
    uint64_t address;
    size_t size;
    char *bytes;  // NULL once freed.
    Context *context;
    int pinned;
    struct Block *next;
} Block;
static Block *blocks;

static Block *find(uint64_t address, size_t size) {
    for (Block *block = blocks; block; block = block->next)
        if (address - block->address < block->size && size <= block->size - (address - block->address)) return block;
    return NULL;
}

static char *reach(uint64_t address, size_t size, Context *context, int pinned) {
    Block *block = find(address, size);
    REQUIRE(block && block->pinned == pinned, "%zu bytes at %#lx are not %s memory", size, address,
            pinned ? "pinned" : "device");
    REQUIRE(block->bytes, "%#lx is used after it was freed", address);
    REQUIRE(block->context == context, "%#lx belongs to another device", address);
    return block->bytes + (address - block->address);
}

static uint64_t allocate(size_t size, int pinned) {
    static uint64_t next_address = 1ull << 56;
    char *bytes = memset(malloc(size), 0xcd, size);
    Block *block = malloc(sizeof *block);
    *block = (Block){pinned ? (uint64_t)bytes : next_address, size, bytes, current(), pinned, blocks};
    next_address += (size + 1024) & ~511ull;
    blocks = block;
    return block->address;
}

static size_t release(uint64_t address, int pinned) {
    Block *block = find(address, 1);
    REQUIRE(block && block->address == address && block->pinned == pinned, "%#lx was not allocated", address);
    REQUIRE(block->bytes, "%#lx is freed twice", address);
    REQUIRE(block->context == current(), "%#lx is freed in another context", address);
    free(block->bytes);
    block->bytes = NULL;
    return block->size;
}

// Streams.

typedef struct Work {
    void (*run)(struct Work *);  // NULL if the work is only a place in its stream.
    struct Work *after[STREAMS + 1];  // What it waits for on each stream, and then by an event.
    int done;
    Context *context;
    struct { uint64_t address; Context *context; int pinned; } from, to;
    size_t size;
    void *launch;
} Work;

typedef struct { Context *context; int blocking; Work *last; } Stream;
typedef struct { Context *context; Work *place; int destroyed; } Event;

// Each device's legacy stream comes first, and then a per-thread stream that all its threads share here.
static Stream streams[STREAMS];
static int stream_count = 2 * DEVICES;

static Stream *stream_of(Stream *handle) {
    Stream *legacy = &streams[current() - contexts];
    if ((uintptr_t)handle <= 2) return (uintptr_t)handle == 2 ? legacy + DEVICES : legacy;
    REQUIRE(handle >= streams && handle < streams + stream_count, "%p is no stream", handle);
    REQUIRE(handle->context == current(), "the stream belongs to another context than the current one");
    return handle;
}

static Work *enqueue(Stream *handle, Work contents) {
    Stream *stream = stream_of(handle), *legacy = stream_of(NULL);
    Work *work = malloc(sizeof *work);
    *work = contents;
    work->context = current();
    // The legacy stream and the blocking streams of its context wait for each other.
    for (Stream *other = streams; other < streams + stream_count; other++) {
        int with_legacy = (stream == legacy && other->blocking) || (other == legacy && stream->blocking);
        if (other == stream || (other->context == current() && with_legacy)) work->after[other - streams] = other->last;
    }
    return stream->last = work;
}

static void finish(Work *work) {
    if (!work || work->done) return;
    for (int index = 0; index <= STREAMS; index++) finish(work->after[index]);
    if (work->run) work->run(work);
    work->done = 1;
}

static void run_copy(Work *work) {
    memcpy(reach(work->to.address, work->size, work->to.context, work->to.pinned),
           reach(work->from.address, work->size, work->from.context, work->from.pinned), work->size);
    double_transfers_in_flight -= work->from.pinned || work->to.pinned;
    double_bytes_downloaded += work->to.pinned ? work->size : 0;
}

static void enqueue_copy(Stream *stream, Work copy) {
    reach(copy.to.address, copy.size, copy.to.context, copy.to.pinned);
    reach(copy.from.address, copy.size, copy.from.context, copy.from.pinned);
    double_transfers_in_flight += copy.from.pinned || copy.to.pinned;
    if (double_transfers_in_flight > double_most_transfers_in_flight)
        double_most_transfers_in_flight = double_transfers_in_flight;
    copy.run = run_copy;
    enqueue(stream, copy);
}
