#include "runtime/Cubin.h"

#include <cstring>
#include <elf.h>

namespace sparse_attn {
namespace {

/// Zeros, if it does not lie within `bytes`.
template <typename T>
T readAt(std::string_view bytes, uint64_t offset) {
  T value{};
  if (offset <= bytes.size() && sizeof(T) <= bytes.size() - offset)
    std::memcpy(&value, bytes.data() + offset, sizeof(T));
  return value;
}

} // namespace

bool hasMiscompiledCopy(std::string_view cubin) {
  // The opcode is the low 12 bits of an instruction. The sound form has 0xfae.
  constexpr size_t instructionBytes = 16;
  constexpr unsigned opcode = 0xdae;
  const auto header = readAt<Elf64_Ehdr>(cubin, 0);
  for (uint64_t index = 0; index < header.e_shnum; ++index) {
    const auto section = readAt<Elf64_Shdr>(cubin, header.e_shoff + index * header.e_shentsize);
    if ((section.sh_flags & SHF_EXECINSTR) == 0 || section.sh_offset > cubin.size())
      continue;
    const std::string_view code = cubin.substr(section.sh_offset, section.sh_size);
    for (size_t at = 0; at < code.size(); at += instructionBytes)
      if ((readAt<uint16_t>(code, at) & 0xfff) == opcode)
        return true;
  }
  return false;
}

} // namespace sparse_attn
