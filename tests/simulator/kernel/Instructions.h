#pragma once

// Both the engine and each kernel compile this file. It includes nothing, to keep the latter quick.
namespace sparse_attn::simulator {

/// What half a register holds: one 16-bit float, or two of e4m3.
enum class Half { BF16, F16, E4M3 };

/// One wgmma, as a thread sees it. A is `aRegisters`, or if that is null `aDescriptor`.
struct WgmmaOperands {
  Half type;
  int n;
  bool transposed;
  bool add;
  float *d;
  const int *aRegisters;
  long long aDescriptor;
  long long bDescriptor;
  bool transposedA = false;
};

/// What the running thread of a kernel asks of the engine. See codegen/device for the meanings.
class Instructions {
public:
  /// The line of the kernel's source that makes the current call.
  int line = 0;

  virtual int threadId() = 0;
  virtual int blockId() = 0;
  virtual int blockCount() = 0;
  virtual int sharedBase() = 0;
  [[noreturn]] virtual void trap(const char *cause) = 0;
  virtual int pack(Half type, float low, float high) = 0;
  virtual float widen(Half type, int bits) = 0;

  virtual unsigned long long shuffle(unsigned long long value, int lane) = 0;
  /// Over the first `lanes` lanes.
  virtual unsigned long long sumLanes(unsigned long long value, int lanes) = 0;
  virtual int ballot(bool vote) = 0;
  virtual void syncWarp() = 0;
  virtual bool electOne() = 0;
  virtual void setRegisters(int count, bool grow) = 0;

  virtual void namedBarrier(int id, int threads, bool wait) = 0;
  virtual void mbarInit(int barrier, int count) = 0;
  virtual void mbarArrive(int barrier, int count) = 0;
  virtual void mbarArriveWarp(int barrier, int count) = 0;
  virtual void mbarExpect(int barrier, int bytes) = 0;
  virtual void mbarWait(int barrier, int parity) = 0;
  virtual void fenceAsyncProxy() = 0;

  virtual void loadGlobal(void *to, long long address, int bytes) = 0;
  virtual void storeGlobal(long long address, const void *from, int bytes) = 0;
  virtual int atomicAdd(long long address, int value) = 0;
  virtual void addFloats(long long address, const float *terms, int count) = 0;
  virtual void loadShared(void *to, int address, int bytes) = 0;
  virtual void storeShared(int address, const void *from, int bytes) = 0;
  virtual int addShared(int address, int value) = 0;
  virtual void ldmatrix(int *to, int address, bool transposed) = 0;
  virtual void stmatrix(int address, const int *from) = 0;

  virtual void cpAsync(int to, long long from, bool ok) = 0;
  virtual void cpAsyncWaitAll() = 0;
  virtual void cpAsyncArrive(int barrier) = 0;
  virtual void tmaLoad(int to, const void *map, int barrier, const int *corner, int rank) = 0;
  virtual void tmaStore(int from, const void *map, const int *corner, int rank) = 0;
  virtual void tmaStoreCommit() = 0;
  virtual void tmaStoreWait() = 0;

  virtual void mmaSync(Half type, float *d, const int *a, const int *b) = 0;
  virtual void wgmma(const WgmmaOperands &operands) = 0;
  virtual void wgmmaFence() = 0;
  virtual void wgmmaCommit() = 0;
  virtual void wgmmaWait(int pending) = 0;

protected:
  ~Instructions() = default;
};

} // namespace sparse_attn::simulator
