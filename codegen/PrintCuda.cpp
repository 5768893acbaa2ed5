#include "codegen/Codegen.h"
#include "codegen/DeviceHeader.h"
#include "dialect/Tile/Ops.h"

#include <mlir/Dialect/EmitC/IR/EmitC.h>
#include <mlir/Target/Cpp/CppEmitter.h>

using namespace mlir;

namespace sparse_attn::tile {
namespace {

std::set<WgmmaForm> wgmmaForms(ModuleOp module) {
  std::set<WgmmaForm> forms;
  module.walk([&](emitc::CallOpaqueOp call) {
    auto [name, rest] = call.getCallee().split('<');
    SmallVector<StringRef> words;
    rest.rtrim('>').split(words, ", ");
    int columns = 0;
    if (name.starts_with("wgmma_") && words.size() == 3 && llvm::to_integer(words[1], columns))
      forms.insert({words[0].str(), columns, words[2] == "true", name == "wgmma_registers",
                    name == "wgmma_crossed"});
  });
  return forms;
}

} // namespace

FailureOr<std::string> printCuda(ModuleOp module) {
  auto arch = module->getAttrOfType<StringAttr>(archAttrName);
  std::string source = deviceHeader(arch && arch == "sm_90a", wgmmaForms(module));
  llvm::raw_string_ostream stream(source);
  if (failed(emitc::translateToCpp(module, stream)))
    return failure();
  return source;
}

} // namespace sparse_attn::tile
