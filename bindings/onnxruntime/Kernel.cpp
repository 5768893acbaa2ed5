#include "bindings/onnxruntime/Kernel.h"

#include "bindings/onnxruntime/Form.h"
#include "bindings/onnxruntime/ShapeInference.h"
#include "bindings/onnxruntime/StrictCheck.h"

#include <algorithm>

namespace sparse_attn::ort {
namespace {

/// Turns the operator's inputs into those of its program, without a copy.
class CallBuilder {
public:
  CallBuilder(OrtKernelContext *context, const Inputs &inputs, const Attributes &attributes,
              sparse_attn_dtype dtype, Memory &memory)
      : context(context), inputs(inputs), attributes(attributes), dtype(dtype), memory(memory) {}

  void run() {
    if (output(ValidationStatus, {1}))
      refuse("sparse-attn does not implement the output validation_status; it has a strict check");
    addNewTokens();
    addCache("k_cache", PastKey, PresentKey);
    addCache("v_cache", PastValue, PresentValue);
    add("seqlens_k", SeqlensK, SPARSE_ATTN_I32);
    add("indices", SelectedIndices, SPARSE_ATTN_I32,
        {inputs.batch, inputs.tokens, inputs.listWidth});
    add("counts", SelectedCounts, SPARSE_ATTN_I32, {inputs.batch, inputs.tokens});
    if (attributes.scale)
      call.parameters.push_back({"scale", *attributes.scale});
    addRowOps();
    addAuxiliary();
    addSinks();

    const int64_t heads = attributes.heads.queries;
    const Value out =
        output(Attended, {inputs.batch, inputs.tokens, heads * inputs.headSize}).value();
    call.outputs = {makeTensor("out", out.data, dtype, memory.device(),
                               {inputs.batch, inputs.tokens, heads, inputs.headSize})};
    call.stream = memory.stream();
    const Program &program = programOf(form);
    call.workspaceBytes = program.workspaceSize(call);
    if (call.workspaceBytes != 0)
      call.workspace = memory.scratch(call.workspaceBytes);
    program.run(call);
  }

private:
  size_t elementBytes() const { return dtype == SPARSE_ATTN_F32 ? 4 : 2; }

  std::optional<Value> output(Output index, const Shape &shape) const {
    size_t count = 0;
    check(api().KernelContext_GetOutputCount(context, &count));
    OrtValue *handle = nullptr;
    if (index < count)
      check(api().KernelContext_GetOutput(context, index, shape.data(), shape.size(), &handle));
    return Value::of(handle);
  }

  void add(const char *name, Slot slot, sparse_attn_dtype type, const Shape &shape = {}) {
    call.inputs.push_back(makeTensor(name, inputs[slot]->data, type, memory.device(),
                                     shape.empty() ? inputs[slot]->shape : shape));
  }

  /// [B, G, length, D] as [B, length, G, D].
  void addByHead(const char *name, const void *data, int64_t length) {
    const int64_t groups = attributes.heads.keys, size = inputs.headSize;
    call.inputs.push_back(makeTensor(name, data, dtype, memory.device(),
                                     {inputs.batch, length, groups, size},
                                     {groups * length * size, size, length * size, 1}));
  }

  void addNewTokens() {
    const auto [queryHeads, keyHeads] = attributes.heads;
    auto addHeads = [&](const char *name, Slot slot, int64_t heads, int64_t firstIfPacked) {
      const Value &source = *inputs[inputs.packed() ? Query : slot];
      const int64_t first = inputs.packed() ? firstIfPacked : 0, width = source.shape[2];
      call.inputs.push_back(makeTensor(
          name, static_cast<std::byte *>(source.data) + first * inputs.headSize * elementBytes(),
          dtype, memory.device(), {inputs.batch, inputs.tokens, heads, inputs.headSize},
          {inputs.tokens * width, width, inputs.headSize, 1}));
    };
    addHeads("q", Query, queryHeads, 0);
    addHeads("k", NewKey, keyHeads, queryHeads);
    addHeads("v", NewValue, keyHeads, queryHeads + keyHeads);
  }

  /// The program appends in place: to the present output, or else to a copy of the past.
  void addCache(const char *name, Slot pastSlot, Output presentIndex) {
    const Shape shape{inputs.batch, attributes.heads.keys, inputs.capacity, inputs.headSize};
    const size_t bytes = shape[0] * shape[1] * shape[2] * shape[3] * elementBytes();
    const std::optional<Value> present = output(presentIndex, shape);
    void *cache = present ? present->data : memory.scratch(bytes);
    if (const std::optional<Value> &past = inputs[pastSlot]; !past)
      memory.clear(cache, bytes);
    else if (past->data != cache)
      memory.copy(cache, past->data, bytes);
    addByHead(name, cache, inputs.capacity);
  }

  void addRowOps() {
    form.norm = inputs[QueryNormWeight].has_value();
    if (form.norm) {
      add("q_norm", QueryNormWeight, dtype);
      add("k_norm", KeyNormWeight, dtype);
      call.parameters.push_back({"eps", attributes.epsilon});
    }
    form.rotary = attributes.rotary;
    if (!form.rotary)
      return;
    form.interleaved = attributes.interleaved;
    add("cos", CosCache, dtype);
    add("sin", SinCache, dtype);
    call.parameters.push_back({"rotary_offset", double(attributes.rotaryOffset)});
    form.positionIds = inputs[PositionIds].has_value();
    if (form.positionIds)
      add("position_ids", PositionIds, SPARSE_ATTN_I64);
  }

  void addAuxiliary() {
    form.local = attributes.local;
    if (!form.local)
      return;
    call.parameters.push_back({"window", double(std::min(attributes.window, inputs.capacity))});
    addByHead("auxiliary_k", inputs[AuxiliaryKey]->data, inputs.auxiliaryLength);
    form.auxiliaryValues = inputs[AuxiliaryValue].has_value();
    if (form.auxiliaryValues)
      addByHead("auxiliary_v", inputs[AuxiliaryValue]->data, inputs.auxiliaryLength);
  }

  /// A smooth softmax has sinks of 0.
  void addSinks() {
    form.sinks = inputs[HeadSink] || attributes.smoothSoftmax;
    if (inputs[HeadSink]) {
      add("sinks", HeadSink, dtype);
    } else if (form.sinks) {
      const size_t bytes = attributes.heads.queries * elementBytes();
      void *zeros = memory.scratch(bytes);
      memory.clear(zeros, bytes);
      call.inputs.push_back(
          makeTensor("sinks", zeros, dtype, memory.device(), {attributes.heads.queries}));
    }
  }

  OrtKernelContext *context;
  const Inputs &inputs;
  const Attributes &attributes;
  sparse_attn_dtype dtype;
  Memory &memory;
  Form form;
  Call call;
};

} // namespace

Kernel::Kernel(const OrtKernelInfo *info, sparse_attn_dtype dtype, bool onGpu)
    : attributes(info), dtype(dtype), onGpu(onGpu) {
  checkDeclaredQuery(info, attributes.heads);
}

void Kernel::compute(OrtKernelContext *context) const {
  const Inputs inputs(context, attributes);
  const std::unique_ptr<Memory> memory =
      onGpu ? Memory::onGpu(context, *inputs[Query]) : Memory::onHost();
  if (attributes.strict)
    checkStrictly(inputs, attributes, *memory);
  CallBuilder(context, inputs, attributes, dtype, *memory).run();
}

} // namespace sparse_attn::ort
