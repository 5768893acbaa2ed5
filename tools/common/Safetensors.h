#pragma once

#include "tools/common/HostTensor.h"

#include <fstream>
#include <map>

namespace sparse_attn::tools {

/// Reads https://github.com/huggingface/safetensors files. Functions throw Failure.
class SafetensorsReader {
public:
  struct Entry {
    std::string dtype;
    std::vector<int64_t> shape;
    uint64_t begin = 0;
    uint64_t end = 0;
  };

  /// What becomes of an I64 element that i32 cannot hold.
  enum class Overflow { Refuse, Saturate };

  /// Reads the header, and checks all its entries against the file.
  explicit SafetensorsReader(std::string path);

  bool has(const std::string &name) const { return header.contains(name); }
  /// The layout of an entry in memory, where I64 is i32 and U8 is bool. Refuses an entry that does
  /// not give `type`, or a float type if that is empty.
  TensorView layoutOf(const std::string &name, std::optional<ElementType> type) const;
  /// Fills a tensor of that layout.
  void read(const HostTensor &tensor, Overflow overflow);

private:
  void parseHeader(const std::string &text);
  void checkLayout(uint64_t dataBytes) const;
  void readBytes(void *to, size_t bytes);
  void readNarrowed(const HostTensor &tensor, Overflow overflow);
  [[noreturn]] void refuse(const std::string &reason) const;

  std::string path;
  std::ifstream file;
  uint64_t dataStart = 0;
  std::map<std::string, Entry> header;
};

/// Writes the whole file, or leaves the path as it was.
void writeSafetensors(const std::string &path, std::span<const HostTensor> tensors);

} // namespace sparse_attn::tools
