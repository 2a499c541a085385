/* Stands in for the CUDA runtime, the CUDA driver, cuBLAS and NVML.

   The card's memory is host memory, and kernels are counted but do nothing. cards.py generates a stub that
   returns success for every function that is not defined here. Arguments that are not needed are left out
   of the signatures, which is safe in the C calling convention. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <driver_types.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define MEBIBYTE (1L << 20)
#define PAGE 4096
#define NVML_NOT_SUPPORTED 3

/* A function whose first argument receives a new handle, or a value. */
#define GIVES_HANDLE(name) \
  int name(void **out) { *out = (void *)__sync_add_and_fetch(&last_handle, 64); return 0; }
#define GIVES(name, value) \
  int name(int *out) { *out = (value); return 0; }
/* A function whose second argument receives a value. */
#define GIVES_SECOND(name, type, value) \
  int name(void *first, type *out) { *out = (value); return 0; }
#define RETURNS(name, status) \
  int name(void) { return (status); }
#define LAUNCHES(name) \
  int name(void) { simulated_launches++; return 0; }

/* Python reads these through cards.counter. */
long simulated_launches, simulated_waits;

static char card_name[96];
static int capability, has_unified_memory, is_dry;
static long total_bytes, taken_bytes, allocated_bytes, last_handle = PAGE;
static __thread int last_error, capture_id;

/* What a real process holds outside torch: the CUDA context and the code of its kernels. */
static const long CONTEXT_BYTES = 512 * MEBIBYTE;

__attribute__((constructor)) static void read_card(void) {
  const char *card = getenv("CUDA_SIMULATED_CARD"), *dry = getenv("CUDA_SIMULATED_DRY");
  if (card)
    sscanf(card, "%95[^,],%d,%ld,%ld,%d", card_name, &capability, &total_bytes, &taken_bytes,
           &has_unified_memory);
  total_bytes *= MEBIBYTE;
  taken_bytes *= MEBIBYTE;
  is_dry = dry && *dry == '1';
}

/* ---- Memory ---- */

/* Each kind of memory has one range of addresses, so that a pointer tells its kind. */
static struct range { char *start, *end; } device_memory, pinned_memory;

/* The page before a block holds its size. Addresses are never used again. */
static void *new_block(struct range *range, size_t size) {
  if (!range->start)
    range->start = range->end =
        mmap(0, 1L << 41, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  long *header = (long *)__sync_fetch_and_add(&range->end, (size / PAGE + 2) * PAGE);
  mprotect(header, size + PAGE, PROT_READ | PROT_WRITE);
  *header = size;
  return (char *)header + PAGE;
}

static int contains(struct range *range, char *address) {
  return address >= range->start && address < range->end;
}

static long free_bytes(void) { return total_bytes - taken_bytes - CONTEXT_BYTES - allocated_bytes; }

int cudaMalloc(void **out, size_t size) {
  if ((long)size > free_bytes()) return last_error = cudaErrorMemoryAllocation;
  *out = new_block(&device_memory, size);
  __sync_add_and_fetch(&allocated_bytes, size);
  return 0;
}

int cudaFree(char *address) {
  if (!address) return 0;
  long size = *(long *)(address - PAGE);
  __sync_sub_and_fetch(&allocated_bytes, size);
  madvise(address, size, MADV_DONTNEED);
  return 0;
}

int cudaHostAlloc(void **out, size_t size) { *out = new_block(&pinned_memory, size); return 0; }
int cudaHostGetDevicePointer(void **out, void *address) { *out = address; return 0; }
int cudaMemGetInfo(size_t *free, size_t *total) { *free = free_bytes(); *total = total_bytes; return 0; }

/* A dry run leaves large blocks untouched, so that they take no host memory. */
static int is_skipped(size_t size) { return is_dry && size >= MEBIBYTE; }

int cudaMemcpy(void *to, void *from, size_t size) {
  if (!is_skipped(size)) memmove(to, from, size);
  return 0;
}
int cudaMemset(void *address, int value, size_t size) {
  if (!is_skipped(size)) memset(address, value, size);
  return 0;
}
int cudaMemcpyAsync(void *to, void *from, size_t size) { return cudaMemcpy(to, from, size); }
int cudaMemsetAsync(void *address, int value, size_t size) { return cudaMemset(address, value, size); }

int cudaPointerGetAttributes(struct cudaPointerAttributes *out, void *address) {
  int kind = cudaMemoryTypeUnregistered;
  if (contains(&device_memory, address)) kind = cudaMemoryTypeDevice;
  if (contains(&pinned_memory, address)) kind = cudaMemoryTypeHost;
  *out = (struct cudaPointerAttributes){.type = kind, .devicePointer = address};
  return 0;
}

enum { POINTER_MEMORY_TYPE = 2, POINTER_DEVICE_ADDRESS = 3 };

int cuPointerGetAttribute(uint64_t *out, int attribute, uint64_t address) {
  if (attribute == POINTER_DEVICE_ADDRESS) *out = address;
  return 0;
}

int cuPointerGetAttributes(unsigned count, int *attributes, void **out, uint64_t address) {
  for (unsigned k = 0; k < count; k++) {
    if (attributes[k] == POINTER_DEVICE_ADDRESS) *(uint64_t *)out[k] = address;
    else *(int *)out[k] = attributes[k] == POINTER_MEMORY_TYPE ? cudaMemoryTypeDevice : 0;
  }
  return 0;
}

/* ---- The card ---- */

static int device_count(void) {
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  return !visible || (*visible && *visible != '-');
}

static int shared_memory_bytes(void) {
  if (capability >= 90 && capability < 120) return 232448;
  if (capability == 80) return 166912;
  return capability > 80 ? 101376 : 65536;
}

static const int MULTIPROCESSORS = 76;

int cudaGetDeviceCount(int *out) { return (*out = device_count()) ? 0 : cudaErrorNoDevice; }
GIVES(cuDeviceGetCount, device_count())
GIVES(cudaGetDevice, 0)
GIVES(cuDeviceGet, 0)
GIVES(cuCtxGetDevice, 0)
GIVES(cudaDriverGetVersion, 13000)
GIVES(cuDriverGetVersion, 13000)
GIVES(cudaRuntimeGetVersion, 13000)

int cudaGetDeviceProperties(struct cudaDeviceProp *out) {
  *out = (struct cudaDeviceProp){
      .major = capability / 10,
      .minor = capability % 10,
      .totalGlobalMem = total_bytes,
      .integrated = has_unified_memory,
      .warpSize = 32,
      .multiProcessorCount = MULTIPROCESSORS,
      .maxThreadsPerBlock = 1024,
      .maxThreadsPerMultiProcessor = 1536,
      .maxBlocksPerMultiProcessor = 16,
      .maxThreadsDim = {1024, 1024, 64},
      .maxGridSize = {2147483647, 65535, 65535},
      .sharedMemPerBlock = 49152,
      .sharedMemPerBlockOptin = shared_memory_bytes(),
      .sharedMemPerMultiprocessor = shared_memory_bytes() + 1024,
      .regsPerBlock = 65536,
      .regsPerMultiprocessor = 65536,
      .l2CacheSize = 32 * MEBIBYTE,
      .unifiedAddressing = 1};
  strcpy(out->name, card_name);
  return 0;
}

int cudaDeviceGetAttribute(int *out, int attribute) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: *out = capability / 10; break;
    case cudaDevAttrComputeCapabilityMinor: *out = capability % 10; break;
    case cudaDevAttrMultiProcessorCount: *out = MULTIPROCESSORS; break;
    case cudaDevAttrWarpSize: *out = 32; break;
    case cudaDevAttrMaxSharedMemoryPerBlock: *out = 49152; break;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: *out = shared_memory_bytes(); break;
    case cudaDevAttrMaxGridDimX: *out = 2147483647; break;
    case cudaDevAttrMaxRegistersPerBlock: *out = 65536; break;
    default: *out = 1024;
  }
  return 0;
}
int cuDeviceGetAttribute(int *out, int attribute) { return cudaDeviceGetAttribute(out, attribute); }

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) {
  *flags = 0;
  *is_active = 1;
  return 0;
}
int cudaDeviceGetStreamPriorityRange(int *least, int *most) { *least = 0; *most = -5; return 0; }

int cudaGetLastError(void) {
  int error = last_error;
  last_error = 0;
  return error;
}
const char *cudaGetErrorString(int error) {
  static char text[40];
  sprintf(text, "%d, on the simulated GPU", error);
  return error == cudaErrorMemoryAllocation ? "out of memory" : text;
}
const char *cudaGetErrorName(int error) { return cudaGetErrorString(error); }

int cudaGetDriverEntryPointByVersion(const char *symbol, void **out, unsigned version, uint64_t flags,
                                     int *is_missing) {
  *out = dlsym(RTLD_DEFAULT, symbol);
  if (is_missing) *is_missing = !*out;
  return 0;
}
int cuGetProcAddress_v2(const char *symbol, void **out, int version, uint64_t flags, int *is_missing) {
  return cudaGetDriverEntryPointByVersion(symbol, out, version, flags, is_missing);
}

/* ---- Kernels, streams and graphs ---- */

LAUNCHES(cudaLaunchKernel)
LAUNCHES(__cudaLaunchKernel)
LAUNCHES(cudaLaunchKernelExC)
LAUNCHES(cuLaunchKernel)
LAUNCHES(cuLaunchKernelEx)
LAUNCHES(cublasGemmEx)
LAUNCHES(cublasSgemm_v2)
LAUNCHES(cublasLtMatmul)
LAUNCHES(cublasGemmStridedBatchedEx)
LAUNCHES(cublasSgemmStridedBatched)
LAUNCHES(cudaGraphLaunch)

int cudaStreamSynchronize(void) { simulated_waits++; return 0; }
int cudaDeviceSynchronize(void) { simulated_waits++; return 0; }

GIVES_HANDLE(cudaStreamCreate)
GIVES_HANDLE(cudaStreamCreateWithFlags)
GIVES_HANDLE(cudaStreamCreateWithPriority)
GIVES_HANDLE(cudaEventCreate)
GIVES_HANDLE(cudaEventCreateWithFlags)
GIVES_HANDLE(cudaGraphInstantiateWithFlags)
GIVES_HANDLE(cuCtxGetCurrent)
GIVES_HANDLE(cuModuleLoadData)
GIVES_HANDLE(cuModuleGetFunction)
GIVES_HANDLE(cublasCreate_v2)
GIVES_HANDLE(cublasLtCreate)
GIVES_HANDLE(cublasLtMatmulDescCreate)
GIVES_HANDLE(cublasLtMatrixLayoutCreate)
GIVES_HANDLE(cublasLtMatmulPreferenceCreate)
GIVES_HANDLE(__cudaGetKernel)
GIVES_SECOND(cudaStreamGetPriority, int, 0)
GIVES_SECOND(cublasGetMathMode, int, 0)
GIVES_SECOND(cublasGetPointerMode_v2, int, 0)
GIVES(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, 2)
GIVES(cudaOccupancyMaxActiveBlocksPerMultiprocessor, 2)

int cudaEventElapsedTime(float *milliseconds) { *milliseconds = 1; return 0; }

int cudaStreamBeginCapture(void) { capture_id = ++last_handle; return 0; }
int cudaStreamEndCapture(void *stream, void **graph) { capture_id = 0; *graph = &last_handle; return 0; }
GIVES_SECOND(cudaStreamIsCapturing, int, capture_id != 0)

int cudaStreamGetCaptureInfo(void *stream, int *status, uint64_t *id, void **graph) {
  *status = capture_id != 0;
  if (id) *id = capture_id;
  if (graph) *graph = &last_handle;
  return 0;
}
int cudaGraphGetNodes(void *graph, void *nodes, size_t *count) { *count = 1; return 0; }

int cudaFuncGetAttributes(struct cudaFuncAttributes *out) {
  /* CUB wants a capability that torch's wheel was built for. */
  int built_for = capability == 89 ? 86 : capability == 121 ? 120 : capability;
  *out = (struct cudaFuncAttributes){
      .maxThreadsPerBlock = 1024,
      .numRegs = 32,
      .ptxVersion = built_for,
      .binaryVersion = built_for,
      .maxDynamicSharedSizeBytes = shared_memory_bytes()};
  return 0;
}

enum { FUNCTION_MAX_THREADS = 0 };

int cuFuncGetAttribute(int *out, int attribute) {
  *out = attribute == FUNCTION_MAX_THREADS ? 1024 : 0;
  return 0;
}

/* One algorithm is found, and it needs no workspace. */
int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c, void *d,
                                   void *preference, int wanted, void *results, int *found) {
  memset(results, 0, 96);
  *found = 1;
  return 0;
}
long cublasLtGetVersion(void) { return 130101; }

/* ---- NVML ---- */

RETURNS(nvmlInit, 0)
RETURNS(nvmlInit_v2, 0)
RETURNS(nvmlInitWithFlags, 0)
RETURNS(nvmlShutdown, 0)
RETURNS(nvmlDeviceGetMigMode, NVML_NOT_SUPPORTED)
RETURNS(nvmlDeviceGetNvLinkRemoteDeviceType, NVML_NOT_SUPPORTED)
RETURNS(nvmlDeviceGetNvLinkRemotePciInfo_v2, NVML_NOT_SUPPORTED)
RETURNS(nvmlDeviceGetGpuFabricInfoV, NVML_NOT_SUPPORTED)
GIVES(nvmlDeviceGetCount_v2, 1)
GIVES(nvmlSystemGetCudaDriverVersion, 13000)
GIVES(nvmlSystemGetCudaDriverVersion_v2, 13000)
GIVES_SECOND(nvmlDeviceGetHandleByIndex_v2, void *, &last_handle)
GIVES_SECOND(nvmlDeviceGetHandleByUUID, void *, &last_handle)
GIVES_SECOND(nvmlDeviceGetHandleByPciBusId_v2, void *, &last_handle)
GIVES_SECOND(nvmlDeviceGetIndex, int, 0)
GIVES_SECOND(nvmlDeviceGetComputeRunningProcesses, int, 0)
GIVES_SECOND(nvmlDeviceGetComputeRunningProcesses_v3, int, 0)
GIVES_SECOND(nvmlDeviceGetGraphicsRunningProcesses_v3, int, 0)

int nvmlDeviceGetName(void *device, char *out) { strcpy(out, card_name); return 0; }
int nvmlSystemGetDriverVersion(char *out) { strcpy(out, "580.0"); return 0; }

int nvmlDeviceGetUUID(void *device, char *out) {
  strcpy(out, "GPU-00000000-0000-0000-0000-000000000000");
  return 0;
}

int nvmlDeviceGetCudaComputeCapability(void *device, int *major, int *minor) {
  *major = capability / 10;
  *minor = capability % 10;
  return 0;
}

/* Each process has a card to itself, so this does not see what another one has allocated. */
int nvmlDeviceGetMemoryInfo(void *device, struct { long total, free, used; } *out) {
  if (has_unified_memory) return NVML_NOT_SUPPORTED;
  out->total = total_bytes;
  out->used = taken_bytes + allocated_bytes;
  out->free = total_bytes - out->used;
  return 0;
}
