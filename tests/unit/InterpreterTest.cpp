#include "runtime/Programs.h"
#include "tests/unit/Catch.h"
#include "tools/common/Job.h"

using namespace sparse_attn;
using namespace sparse_attn::tools;

namespace {

/// The same memory, with the last axis running backwards.
TensorView mirrored(TensorView view) {
  int last = view.rank - 1;
  view.data = static_cast<std::byte *>(view.data) + (view.sizes[last] - 1) * byteWidth(view.type);
  view.strides[last] = -1;
  return view;
}

} // namespace

TEST_CASE("the interpreter follows negative strides") {
  Job job(loadBuiltinProgram("sparse_gqa"),
          {{"S", int64_t{5}}, {"H", int64_t{4}}, {"D", int64_t{19}}, {"K", int64_t{3}}});
  job.load();
  const HostTensor &out = job.outputs()[0];
  auto result = [&] {
    return std::vector(out.data<uint16_t>(), out.data<uint16_t>() + out.elements());
  };
  interpret(job.program(), job.hostProblem(), job.problem().outputs);
  std::vector<uint16_t> expected = result();

  // Mirroring q and k together, v and out together, and a list alone changes nothing.
  Problem problem = job.problem();
  for (TensorView &input : problem.inputs)
    input = mirrored(input);
  problem.outputs[0] = mirrored(problem.outputs[0]);
  out.poison();
  interpret(job.program(), {problem.symbols, problem.inputs}, problem.outputs);
  CHECK(result() == expected);
}
