// A test double of NVIDIA's driver library: the functions that Hotshoe calls, over host memory.

#include "state.h"

enum { SUCCESS, INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED, NOT_FOUND = 500, UNKNOWN = 999 };

// The real kernel, with every access checked.
static struct { unsigned x; } gridDim, blockDim, blockIdx, threadIdx;
static Context *kernel_context;
static void *kernel_access(uint64_t address, size_t size) {
    REQUIRE(address % size == 0, "the kernel's access to %#lx is not aligned to %zu", address, size);
    return reach(address, size, kernel_context, 0);
}
#define KERNEL static
#define FUNCTION static
#define AT(type, address) (*(type *)kernel_access(address, sizeof(type)))
#include "../../crates/cuda/kernel/cast.cu"

typedef struct { Job job; unsigned blocks, threads; } Launch;

static void run_kernel(Work *work) {
    Launch *launch = work->launch;
    kernel_context = work->context, gridDim.x = launch->blocks, blockDim.x = launch->threads;
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++)
        for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++) cast(launch->job);
    free(launch);
}

// Most functions start with ENTER, which holds the lock until they return. Those that may be made to fail use MAY_FAIL.
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pid_t process;
static void unlock(int *unused) { pthread_mutex_unlock(&mutex); }
#define ENTER \
    REQUIRE(process == getpid(), "%s is called before cuInit or after a fork", __func__); \
    __attribute__((cleanup(unlock))) int held = pthread_mutex_lock(&mutex)
#define MAY_FAIL \
    ENTER; \
    if (double_calls_until_failure > 0 && --double_calls_until_failure == 0) return UNKNOWN

int cuDriverGetVersion(int *version) { *version = double_version; return SUCCESS; }

int cuGetErrorString(int status, const char **text) {
    *text = status == 100 ? "no CUDA-capable device is detected" : NULL;
    return *text ? SUCCESS : INVALID_VALUE;
}

int cuInit(unsigned flags) {
    if (double_init_status) return double_init_status;
    if (process) return process == getpid() ? SUCCESS : NOT_INITIALIZED;
    for (int index = 0; index < 2 * DEVICES; index++) streams[index] = (Stream){&contexts[index % DEVICES], 1};
    process = getpid();
    return SUCCESS;
}

// A device's handle is not its index.
int cuDeviceGetCount(int *count) { ENTER; *count = DEVICES; return SUCCESS; }
int cuDeviceGet(int *device, int index) { ENTER; *device = 100 + index; return SUCCESS; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { ENTER; *bytes = double_capacity; return SUCCESS; }

int cuDeviceGetName(char *name, int size, int device) {
    ENTER;
    snprintf(name, size, "Double %d", device - 100);
    return SUCCESS;
}

int cuDevicePrimaryCtxRetain(Context **context, int device) {
    MAY_FAIL;
    REQUIRE(device >= 100 && device < 100 + DEVICES, "%d is no device", device);
    *context = &contexts[device - 100];
    double_contexts += !(*context)->retained++;
    return SUCCESS;
}

int cuCtxPushCurrent_v2(Context *context) {
    ENTER;
    REQUIRE(context >= contexts && context < contexts + DEVICES && context->retained, "%p is no context", context);
    REQUIRE(context_depth < 16, "contexts are pushed and never popped");
    context_stack[context_depth++] = context;
    return SUCCESS;
}

int cuCtxPopCurrent_v2(Context **context) { ENTER; *context = current(); context_depth--; return SUCCESS; }
int cuCtxGetCurrent(Context **context) { ENTER; *context = context_depth ? current() : NULL; return SUCCESS; }

int cuCtxSynchronize(void) {
    ENTER;
    for (int index = 0; index < stream_count; index++)
        if (streams[index].context == current()) finish(streams[index].last);
    return SUCCESS;
}

int cuStreamCreate(Stream **stream, unsigned non_blocking) {
    MAY_FAIL;
    REQUIRE(stream_count < STREAMS, "too many streams");
    *stream = &streams[stream_count++];
    **stream = (Stream){current(), !non_blocking};
    return SUCCESS;
}

int cuStreamSynchronize(Stream *stream) {
    ENTER;
    if (!double_ignores_stream_synchronize) finish(stream_of(stream)->last);
    return SUCCESS;
}

static Event *alive(Event *event) { REQUIRE(!event->destroyed, "the event was destroyed"); return event; }

int cuEventCreate(Event **event, unsigned flags) {
    MAY_FAIL;
    *event = calloc(1, sizeof **event);
    (*event)->context = current();
    double_events++;
    return SUCCESS;
}

int cuEventRecord(Event *event, Stream *stream) {
    MAY_FAIL;
    REQUIRE(alive(event)->context == current(), "the event belongs to another context than its stream");
    event->place = enqueue(stream, (Work){0});
    return SUCCESS;
}

int cuStreamWaitEvent(Stream *stream, Event *event, unsigned flags) {
    MAY_FAIL;
    enqueue(stream, (Work){.after[STREAMS] = alive(event)->place});
    return SUCCESS;
}

int cuEventSynchronize(Event *event) {
    MAY_FAIL;
    if (!double_ignores_event_synchronize) finish(alive(event)->place);
    return SUCCESS;
}

int cuEventDestroy_v2(Event *event) { ENTER; alive(event)->destroyed = 1; double_events--; return SUCCESS; }

int cuMemAlloc_v2(uint64_t *address, size_t size) {
    MAY_FAIL;
    if (size == 0) return INVALID_VALUE;
    if (size > double_capacity - current()->used) return OUT_OF_MEMORY;
    *address = allocate(size, 0), current()->used += size, double_allocations++;
    return SUCCESS;
}

// Freeing waits for no stream, since NVIDIA does not promise that it does.
int cuMemFree_v2(uint64_t address) {
    ENTER;
    current()->used -= release(address, 0), double_allocations--;
    return SUCCESS;
}

int cuMemFreeHost(uint64_t address) { ENTER; release(address, 1); double_pinned--; return SUCCESS; }

int cuMemHostAlloc(uint64_t *address, size_t size, unsigned flags) {
    MAY_FAIL;
    *address = allocate(size, 1), double_pinned++;
    return SUCCESS;
}

int cuPointerGetAttribute(int *value, int attribute, uint64_t address) {
    enum { IS_MANAGED = 8, DEVICE_ORDINAL };
    ENTER;
    REQUIRE(attribute == IS_MANAGED || attribute == DEVICE_ORDINAL, "attribute %d is not implemented", attribute);
    Block *block = find(address, 1);
    if (!block || !block->bytes) return INVALID_VALUE;
    *value = attribute == DEVICE_ORDINAL ? block->context - contexts : 0;
    return SUCCESS;
}

int cuMemcpyHtoDAsync_v2(uint64_t to, uint64_t from, size_t size, Stream *stream) {
    MAY_FAIL;
    enqueue_copy(stream, (Work){.from = {from, current(), 1}, .to = {to, current()}, .size = size});
    return SUCCESS;
}

int cuMemcpyDtoHAsync_v2(uint64_t to, uint64_t from, size_t size, Stream *stream) {
    MAY_FAIL;
    enqueue_copy(stream, (Work){.from = {from, current()}, .to = {to, current(), 1}, .size = size});
    return SUCCESS;
}

int cuMemcpyPeerAsync(uint64_t to, Context *to_context, uint64_t from, Context *from_context, size_t size,
                      Stream *stream) {
    MAY_FAIL;
    enqueue_copy(stream, (Work){.from = {from, from_context}, .to = {to, to_context}, .size = size});
    return SUCCESS;
}

int cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t size, Stream *stream) {
    return cuMemcpyPeerAsync(to, current(), from, current(), size, stream);
}

// A module and its one function are both known by their context.
int cuModuleLoadData(Context **module, const char *ptx) {
    MAY_FAIL;
    char parameter[64];
    sprintf(parameter, " cast_param_0[%zu]", sizeof(Job));
    REQUIRE(strstr(ptx, ".entry cast(") && strstr(ptx, parameter), "the PTX has no kernel that takes a Job");
    *module = current();
    return SUCCESS;
}

int cuModuleGetFunction(Context **function, Context *module, const char *name) {
    MAY_FAIL;
    *function = module;
    return strcmp(name, "cast") ? NOT_FOUND : SUCCESS;
}

int cuLaunchKernel(Context *function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
                   unsigned block_y, unsigned block_z, unsigned shared, Stream *stream, void **arguments, void *extra) {
    MAY_FAIL;
    REQUIRE(function == current(), "the kernel was loaded in another context");
    REQUIRE(grid_y * grid_z * block_y * block_z == 1 && !extra, "only launches of one dimension are implemented");
    if (!blocks || !threads || threads > 1024) return INVALID_VALUE;
    Launch *launch = malloc(sizeof *launch);
    *launch = (Launch){*(Job *)arguments[0], blocks, threads};
    enqueue(stream, (Work){.run = run_kernel, .launch = launch});
    return SUCCESS;
}

// Runs what nobody waited for, so that its faults show too.
int double_finish(void) {
    if (process != getpid()) return SUCCESS;
    ENTER;
    for (int index = 0; index < stream_count; index++) finish(streams[index].last);
    return SUCCESS;
}
