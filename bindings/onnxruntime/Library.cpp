#include "bindings/onnxruntime/Inputs.h"
#include "bindings/onnxruntime/Kernel.h"
#include "bindings/onnxruntime/ShapeInference.h"

using namespace sparse_attn::ort;

namespace {

/// The operator for one float type and one provider.
struct Operator : OrtCustomOp {
  ONNXTensorElementDataType type;
  sparse_attn_dtype dtype;
  bool onGpu;

  static const Operator &of(const OrtCustomOp *op) { return *static_cast<const Operator *>(op); }

  Operator(ONNXTensorElementDataType type, sparse_attn_dtype dtype, bool onGpu)
      : OrtCustomOp{}, type(type), dtype(dtype), onGpu(onGpu) {
    describe();
    CreateKernelV2 = [](const OrtCustomOp *op, const OrtApi *, const OrtKernelInfo *info,
                        void **kernel) {
      return guarded([&] { *kernel = new Kernel(info, of(op).dtype, of(op).onGpu); });
    };
    KernelComputeV2 = [](void *kernel, OrtKernelContext *context) {
      return guarded([&] { static_cast<const Kernel *>(kernel)->compute(context); });
    };
    KernelDestroy = [](void *kernel) { delete static_cast<Kernel *>(kernel); };
    InferOutputShapeFn = [](const OrtCustomOp *, OrtShapeInferContext *context) {
      return guarded([&] { inferShapes(context); });
    };
  }

private:
  void describe() {
    version = apiVersion;
    GetName = [](const OrtCustomOp *) { return "DynamicSparseAttention"; };
    GetExecutionProviderType = [](const OrtCustomOp *op) {
      return of(op).onGpu ? "CUDAExecutionProvider" : "CPUExecutionProvider";
    };
    GetInputTypeCount = [](const OrtCustomOp *) { return size_t{SlotCount}; };
    GetInputType = [](const OrtCustomOp *op, size_t slot) {
      const ONNXTensorElementDataType fixed = infoOf(slot).type;
      return fixed == ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED ? of(op).type : fixed;
    };
    GetInputCharacteristic = [](const OrtCustomOp *, size_t slot) {
      return infoOf(slot).required ? INPUT_OUTPUT_REQUIRED : INPUT_OUTPUT_OPTIONAL;
    };
    GetInputMemoryType = [](const OrtCustomOp *, size_t slot) {
      return slot == TotalSequenceLength ? OrtMemTypeCPUInput : OrtMemTypeDefault;
    };
    GetOutputTypeCount = [](const OrtCustomOp *) { return size_t{OutputCount}; };
    GetOutputType = [](const OrtCustomOp *op, size_t index) {
      return index == ValidationStatus ? ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32 : of(op).type;
    };
    GetOutputCharacteristic = [](const OrtCustomOp *, size_t index) {
      return index == Attended ? INPUT_OUTPUT_REQUIRED : INPUT_OUTPUT_OPTIONAL;
    };
  }
};

/// Sessions point into it, so it is never released.
OrtCustomOpDomain *makeDomain() {
  OrtCustomOpDomain *domain = nullptr;
  check(api().CreateCustomOpDomain("com.microsoft", &domain));
  for (const bool onGpu : {false, true})
    for (const auto &[type, dtype] :
         {std::pair(ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, SPARSE_ATTN_F32),
          std::pair(ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16, SPARSE_ATTN_F16),
          std::pair(ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16, SPARSE_ATTN_BF16)})
      check(api().CustomOpDomain_Add(domain, new Operator(type, dtype, onGpu)));
  return domain;
}

} // namespace

// NOLINTNEXTLINE(readability-identifier-naming): onnxruntime looks for this name.
extern "C" SPARSE_ATTN_API OrtStatus *RegisterCustomOps(OrtSessionOptions *options,
                                                        const OrtApiBase *base) {
  const OrtApi *found = base->GetApi(apiVersion);
  if (!found)
    return base->GetApi(1)->CreateStatus(ORT_NOT_IMPLEMENTED,
                                         "sparse-attn needs onnxruntime 1.24 or later");
  setApi(*found, base->GetVersionString());
  return guarded([&] {
    static OrtCustomOpDomain *const domain = makeDomain();
    check(api().AddCustomOpDomain(options, domain));
  });
}
