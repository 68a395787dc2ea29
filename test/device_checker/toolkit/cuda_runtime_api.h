// The part of CUDA's runtime that the library and its tests call. streams.cpp and memory.cpp stand behind it.
#pragma once

#include <cstddef>

#define CUDART_VERSION 13000

// NOLINTBEGIN(readability-identifier-naming, performance-enum-size)

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorMemoryAllocation,
  cudaErrorInvalidConfiguration,
  cudaErrorInvalidDevice,
  cudaErrorNotReady,
  cudaErrorStreamCaptureUnsupported,
  cudaErrorStreamCaptureInvalidated,
  cudaErrorStreamCaptureImplicit,
};

enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount };
enum cudaMemcpyKind { cudaMemcpyDefault };
enum cudaStreamCaptureMode {
  cudaStreamCaptureModeGlobal,
  cudaStreamCaptureModeThreadLocal,
  cudaStreamCaptureModeRelaxed
};
enum cudaStreamCaptureStatus {
  cudaStreamCaptureStatusNone,
  cudaStreamCaptureStatusActive,
  cudaStreamCaptureStatusInvalidated
};
inline constexpr unsigned cudaStreamDefault = 0;
inline constexpr unsigned cudaStreamNonBlocking = 1;

namespace checker {
struct stream;
struct graph;
}  // namespace checker

using cudaStream_t = checker::stream*;
using cudaGraph_t = checker::graph*;
using cudaGraphExec_t = checker::graph*;

cudaError_t cudaGetLastError();
const char* cudaGetErrorName(cudaError_t error);
const char* cudaGetErrorString(cudaError_t error);

cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDevice(int* number);
cudaError_t cudaSetDevice(int number);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device);
cudaError_t cudaDeviceSynchronize();

cudaError_t cudaMalloc(void** block, std::size_t bytes);
cudaError_t cudaMallocHost(void** block, std::size_t bytes);
cudaError_t cudaFree(void* block);
cudaError_t cudaFreeHost(void* block);
cudaError_t cudaMemsetAsync(void* block, int value, std::size_t bytes, cudaStream_t queue);
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t queue);
cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
                              std::size_t bytes, std::size_t count, cudaMemcpyKind kind, cudaStream_t queue);

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* made, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t queue);
cudaError_t cudaStreamSynchronize(cudaStream_t queue);
cudaError_t cudaStreamQuery(cudaStream_t queue);
cudaError_t cudaLaunchHostFunc(cudaStream_t queue, void (*function)(void*), void* argument);

cudaError_t cudaStreamBeginCapture(cudaStream_t queue, cudaStreamCaptureMode mode);
cudaError_t cudaStreamEndCapture(cudaStream_t queue, cudaGraph_t* captured);
cudaError_t cudaStreamIsCapturing(cudaStream_t queue, cudaStreamCaptureStatus* state);
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode);
cudaError_t cudaGraphGetNodes(cudaGraph_t captured, std::nullptr_t nodes, std::size_t* count);
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t captured, unsigned flags);
cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t queue);
cudaError_t cudaGraphDestroy(cudaGraph_t captured);
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t ready);

// NOLINTEND(readability-identifier-naming, performance-enum-size)
