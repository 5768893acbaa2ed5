#pragma once

#include <optional>
#include <string_view>

namespace sparse_attn {

enum class ElementType { BF16, F16, F32, I32, Bool };

int byteWidth(ElementType type);
bool isFloat(ElementType type);
/// "bf16", "f16", "f32", "i32" or "bool".
std::string_view nameOf(ElementType type);
std::optional<ElementType> parseElementType(std::string_view name);

} // namespace sparse_attn
