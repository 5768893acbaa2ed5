/* Sliding-window attention from C.
 *
 *     attention cpu|cuda [BUNDLE]
 *
 * With a bundle nothing is compiled, and NVRTC is not needed. This makes one:
 *
 *     sparse-attn compile sliding_window --shape S=100,H=1,D=64 --dtype f32 --emit bundle -o BUNDLE
 */
#include <sparse_attn/sparse_attn.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef WITH_CUDA
#include <cuda_runtime_api.h>
#endif

enum { TOKENS = 100, CHANNELS = 64, WINDOW = 9 };

static sparse_attn_device_type device = SPARSE_ATTN_CPU;

static void stop(const char *cause) {
  fprintf(stderr, "error: %s\n", cause);
  exit(1);
}

static void check(sparse_attn_status status) {
  if (status != SPARSE_ATTN_OK)
    stop(sparse_attn_last_error());
}

static void *allocate(size_t bytes) {
  void *data = NULL;
#ifdef WITH_CUDA
  if (device == SPARSE_ATTN_CUDA && cudaMalloc(&data, bytes) != cudaSuccess)
    stop(cudaGetErrorString(cudaGetLastError()));
#endif
  if (device == SPARSE_ATTN_CPU)
    data = malloc(bytes);
  if (!data)
    stop("no memory on that device, or this program was built without CUDA");
  return data;
}

/* To or from the device. */
static void copy(void *to, const void *from, size_t bytes) {
#ifdef WITH_CUDA
  if (device == SPARSE_ATTN_CUDA && cudaMemcpy(to, from, bytes, cudaMemcpyDefault) != cudaSuccess)
    stop(cudaGetErrorString(cudaGetLastError()));
#endif
  if (device == SPARSE_ATTN_CPU)
    memcpy(to, from, bytes);
}

/* One sequence with one head: [1, TOKENS, 1, CHANNELS]. Strides count elements. */
static sparse_attn_tensor input(const char *name, float rows[TOKENS][CHANNELS]) {
  const size_t bytes = sizeof(float[TOKENS][CHANNELS]);
  sparse_attn_tensor tensor = {.name = name,
                               .data = allocate(bytes),
                               .dtype = SPARSE_ATTN_F32,
                               .device_type = device,
                               .rank = 4,
                               .sizes = {1, TOKENS, 1, CHANNELS},
                               .strides = {TOKENS * CHANNELS, CHANNELS, CHANNELS, 1}};
  copy(tensor.data, rows, bytes);
  return tensor;
}

int main(int argc, char **argv) {
  if (argc < 2 || argc > 3 || (strcmp(argv[1], "cpu") != 0 && strcmp(argv[1], "cuda") != 0))
    stop("usage: attention cpu|cuda [BUNDLE]");
  if (strcmp(argv[1], "cuda") == 0)
    device = SPARSE_ATTN_CUDA;

  sparse_attn_program *program = NULL;
  if (argc == 3) {
    check(sparse_attn_program_from_file(argv[2], &program));
    sparse_attn_set_cache_only(1);
  } else {
    check(sparse_attn_program_from_builtin("sliding_window", &program));
  }

  /* All scores are equal, so a query's output is the mean of the positions in its window. */
  static float zeros[TOKENS][CHANNELS], positions[TOKENS][CHANNELS], out[TOKENS][CHANNELS];
  for (int token = 0; token < TOKENS; ++token)
    for (int channel = 0; channel < CHANNELS; ++channel)
      positions[token][channel] = (float)token;
  const sparse_attn_tensor inputs[] = {input("q", zeros), input("k", zeros), input("v", positions)};
  const sparse_attn_parameter window = {"window", WINDOW};
  sparse_attn_call call = SPARSE_ATTN_CALL_INIT;
  call.inputs = inputs;
  call.num_inputs = 3;
  call.parameters = &window;
  call.num_parameters = 1;

  sparse_attn_tensor outputs[2]; /* out and lse */
  check(sparse_attn_infer_outputs(program, &call, outputs, 2));
  for (int i = 0; i < 2; ++i)
    outputs[i].data = allocate(sizeof(float) * outputs[i].sizes[0] * outputs[i].strides[0]);
  call.outputs = outputs;
  call.num_outputs = 2;
  check(sparse_attn_workspace_size(program, &call, &call.workspace_bytes));
  if (call.workspace_bytes != 0)
    call.workspace = allocate(call.workspace_bytes);
  check(sparse_attn_run(program, &call));

  copy(out, outputs[0].data, sizeof out);
  printf("the last token reads positions %d to %d, and gets %.3f\n", TOKENS - WINDOW, TOKENS - 1,
         out[TOKENS - 1][0]);
  sparse_attn_program_destroy(program);
  return 0;
}
