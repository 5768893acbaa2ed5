#include "runtime/Cubin.h"
#include "runtime/Nvrtc.h"
#include "tests/unit/Catch.h"

#include <cstring>
#include <elf.h>
#include <vector>

using namespace sparse_attn;

namespace {

/// An ELF file whose one section holds two instructions. The second starts with `word`.
std::string cubinWith(uint64_t word, uint64_t flags) {
  struct {
    Elf64_Ehdr header{};
    Elf64_Shdr section{};
    uint64_t code[4]{};
  } file;
  file.header.e_shoff = sizeof file.header;
  file.header.e_shentsize = sizeof file.section;
  file.header.e_shnum = 1;
  file.section.sh_flags = flags;
  file.section.sh_offset = sizeof file.header + sizeof file.section;
  file.section.sh_size = sizeof file.code;
  file.code[2] = word;
  return {reinterpret_cast<const char *>(&file), sizeof file};
}

} // namespace

TEST_CASE("The miscompiled copy is recognised, in code alone") {
  // LDGSTS.E.BYPASS.128 [R9+UR0], desc[UR1][R2.64], and [R9], desc[UR56][R2.64].
  constexpr uint64_t broken = 0x0000000002097dae;
  constexpr uint64_t sound = 0x0000000002097fae;
  const std::string cubin = cubinWith(broken, SHF_EXECINSTR);
  CHECK(hasMiscompiledCopy(cubin));
  CHECK_FALSE(hasMiscompiledCopy(cubinWith(sound, SHF_EXECINSTR)));
  CHECK_FALSE(hasMiscompiledCopy(cubinWith(broken, SHF_ALLOC)));
  for (size_t size = 0; size <= cubin.size() - 16; ++size)
    CHECK_FALSE(hasMiscompiledCopy(cubin.substr(0, size)));
}

TEST_CASE("A source whose hints are miscompiled is compiled without them", "[.cuda]") {
  auto compile = [](const std::string &prelude) {
    // So small a kernel shows the fault on sm_100, which older NVRTC lack.
    const bool isNew = std::pair(nvrtcInfo().major, nvrtcInfo().minor) >= std::pair(12, 8);
    const std::vector<std::string> options{isNew ? "-arch=sm_100" : "-arch=sm_90a"};
    return compileWithNvrtc(prelude + R"(
      #ifndef SPARSE_ATTN_COPY_HINTS
      #define SPARSE_ATTN_COPY_HINTS 1
      #endif
      extern "C" __global__ void k(const char *from, int offset, int n) {
        unsigned long long policy;
        asm("createpolicy.fractional.L2::evict_last.b64 %0, 1.0;" : "=l"(policy));
        #pragma unroll 1
        for (int i = 0; i < n; ++i)
          for (int j = 0; j < 4; ++j)
            asm volatile(
      #if SPARSE_ATTN_COPY_HINTS
                "cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;"
      #else
                "cp.async.cg.shared.global [%0], [%1], 16;"
      #endif
                :: "r"((i & 1) * offset + (threadIdx.x ^ 48) + j * 8192),
                   "l"(from + threadIdx.x * 16), "l"(policy) : "memory");
      })",
                            options);
  };
  const Binary forced = compile("#undef SPARSE_ATTN_COPY_HINTS\n");
  const Binary binary = compile("");
  CHECK_FALSE(hasMiscompiledCopy(binary.cubin));
  // A ptxas without the fault keeps its hints.
  CHECK((binary.ptx.find("cache_hint") == std::string::npos) == hasMiscompiledCopy(forced.cubin));
}
