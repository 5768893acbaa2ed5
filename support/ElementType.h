#pragma once

#include <optional>
#include <string_view>

namespace sparse_attn {

/// E4M3 is for temporaries only.
enum class ElementType { BF16, F16, F32, I32, Bool, E4M3 };

int byteWidth(ElementType type);
/// Whether it can be a program's float type.
bool isFloat(ElementType type);
/// "bf16", "f16", "f32", "i32", "bool" or "e4m3".
std::string_view nameOf(ElementType type);
/// Knows the types of inputs and outputs.
std::optional<ElementType> parseElementType(std::string_view name);

} // namespace sparse_attn
