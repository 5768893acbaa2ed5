#include "compiler/Context.h"
#include "compiler/Passes.h"
#include "compiler/Pipeline.h"
#include "compiler/Source.h"

#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/ToolOutputFile.h"

using namespace sparse_attn;

namespace {

/// MlirOptMain, behind the screen that keeps its parser from overflowing the stack.
bool run(const std::string &inputName, const std::string &outputName,
         mlir::DialectRegistry &registry) {
  std::string problem;
  const auto input = mlir::openInputFile(inputName, &problem);
  const auto output = input ? mlir::openOutputFile(outputName, &problem) : nullptr;
  if (!output)
    throw Failure(ErrorKind::InvalidArgument, "error: " + problem);

  const std::string name = input->getBufferIdentifier().str();
  auto text = llvm::MemoryBuffer::getMemBuffer(screenSource(input->getBuffer(), name), name);
  if (failed(mlir::MlirOptMain(output->os(), std::move(text), registry,
                               mlir::MlirOptMainConfig::createFromCLOptions())))
    return false;
  output->keep();
  return true;
}

} // namespace

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  registerDialects(registry);
  mlir::registerCanonicalizerPass();
  mlir::registerCSEPass();
  registerPasses();
  registerPipeline();

  const auto [inputName, outputName] =
      mlir::registerAndParseCLIOptions(argc, argv, "sparse-attn-opt", registry);
  try {
    return run(inputName, outputName, registry) ? 0 : 1;
  } catch (const Failure &fault) {
    llvm::errs() << fault.what() << "\n";
    return 1;
  }
}
