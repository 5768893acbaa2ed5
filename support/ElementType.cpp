#include "support/ElementType.h"

namespace sparse_attn {

int byteWidth(ElementType type) {
  switch (type) {
  case ElementType::BF16:
  case ElementType::F16:
    return 2;
  case ElementType::F32:
  case ElementType::I32:
    return 4;
  case ElementType::I64:
    return 8;
  case ElementType::I8:
  case ElementType::U8:
  case ElementType::Bool:
  case ElementType::E4M3:
    break;
  }
  return 1;
}

bool isFloat(ElementType type) {
  return type == ElementType::BF16 || type == ElementType::F16 || type == ElementType::F32;
}

std::string_view nameOf(ElementType type) {
  switch (type) {
  case ElementType::BF16:
    return "bf16";
  case ElementType::F16:
    return "f16";
  case ElementType::F32:
    return "f32";
  case ElementType::I32:
    return "i32";
  case ElementType::E4M3:
    return "e4m3";
  case ElementType::I8:
    return "i8";
  case ElementType::U8:
    return "u8";
  case ElementType::I64:
    return "i64";
  case ElementType::Bool:
    break;
  }
  return "bool";
}

std::optional<ElementType> parseElementType(std::string_view name) {
  using enum ElementType;
  for (ElementType type : {BF16, F16, F32, I32, Bool, E4M3, I8, U8, I64})
    if (nameOf(type) == name)
      return type;
  return std::nullopt;
}

} // namespace sparse_attn
