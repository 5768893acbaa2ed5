#pragma once

#include <optional>
#include <string_view>

namespace sparse_attn {

/// E4M3, I8 and U8, which is raw bytes, are for storage.
enum class ElementType { BF16, F16, F32, I32, Bool, E4M3, I8, U8, I64 };

int byteWidth(ElementType type);
/// Whether it can be a program's float type.
bool isFloat(ElementType type);
/// "bf16", "f16", "f32", "i32", "bool", "e4m3", "i8", "u8" or "i64".
std::string_view nameOf(ElementType type);
std::optional<ElementType> parseElementType(std::string_view name);

} // namespace sparse_attn
