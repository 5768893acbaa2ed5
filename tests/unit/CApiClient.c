/* Uses the library as a C program does. */
#include "tests/unit/CApiClient.h"

#include <string.h>

static sparse_attn_tensor rows(const char *name, float *data, int64_t count) {
  sparse_attn_tensor tensor = {name, NULL, SPARSE_ATTN_F32,  SPARSE_ATTN_CPU,
                               0,    4,    {1, count, 1, 1}, {count, 1, 1, 1}};
  tensor.data = data;
  return tensor;
}

sparse_attn_status runWindowFromC(double window, float out[2], float lse[2]) {
  float q[2] = {0};
  float k[5] = {0};
  float v[5] = {1, 2, 3, 4, 5};
  const sparse_attn_tensor inputs[] = {rows("v", v, 5), rows("k", k, 5), rows("q", q, 2)};
  const sparse_attn_parameter parameter = {"window", window};
  sparse_attn_tensor outputs[2];
  sparse_attn_call call = SPARSE_ATTN_CALL_INIT;
  call.inputs = inputs;
  call.num_inputs = 3;
  call.parameters = &parameter;
  call.num_parameters = 1;

  sparse_attn_program *program = NULL;
  sparse_attn_status status = sparse_attn_program_from_builtin("sliding_window", &program);
  if (status == SPARSE_ATTN_OK)
    status = sparse_attn_infer_outputs(program, &call, outputs, 2);
  if (status == SPARSE_ATTN_OK) {
    for (int i = 0; i < 2; ++i)
      outputs[i].data = strcmp(outputs[i].name, "out") == 0 ? out : lse;
    call.outputs = outputs;
    call.num_outputs = 2;
    status = sparse_attn_run(program, &call);
  }
  sparse_attn_program_destroy(program);
  return status;
}
