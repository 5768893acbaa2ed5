#include "bindings/onnxruntime/Form.h"

#include <fmt/format.h>

#include <map>
#include <mutex>

namespace sparse_attn::ort {
namespace {

struct Text {
  std::string dimensions = "B, S, N, H, G, D, K";
  std::string parameters = "scale: real = 1 / sqrt(D)";
  std::string inputs = "%q: float[B, S, H, D], %k: float[B, S, G, D], %v: float[B, S, G, D], "
                       "%k_cache: float[B, N, G, D], %v_cache: float[B, N, G, D], "
                       "%seqlens_k: i32[B], %indices: i32[B, S, K], %counts: i32[B, S]";
  std::string body;
  /// What follows `%q` and `%k` in the names of the latest queries and keys.
  std::string stage;

  /// Applies an op to both. In `clauses`, {0} is q or k.
  void transform(const std::string &next, std::string_view op, const std::string &clauses) {
    for (const char *side : {"q", "k"})
      body += fmt::format("  %{0}{1} = {2} %{0}{3} {4}\n", side, next, op, stage,
                          fmt::format(fmt::runtime(clauses), side));
    stage = next;
  }
};

void addRowOps(const Form &form, Text &text) {
  if (form.norm) {
    text.parameters += ", eps: real";
    text.inputs += ", %q_norm: float[D], %k_norm: float[D]";
    text.transform("_normed", "rms_norm", "weight(%{0}_norm) eps(eps)");
  }
  if (!form.rotary)
    return;
  text.dimensions += ", T, R";
  text.parameters += ", rotary_offset: int";
  text.inputs += ", %cos: float[T, R], %sin: float[T, R]";
  if (form.positionIds)
    text.inputs += ", %position_ids: i64[B, S]";
  text.transform("_rotated", form.interleaved ? "rope interleaved" : "rope half_split",
                 std::string("cos(%cos) sin(%sin) channel(rotary_offset) ") +
                     (form.positionIds ? "positions(%position_ids)" : "lenient"));
}

void addAttention(const Form &form, Text &text) {
  if (form.sinks)
    text.inputs += ", %sinks: float[H]";
  constexpr std::string_view selectedOnly = R"(
  %past = causal
  %visible = intersect %selected, %past
  %out, %lse = attend %q{0}, %keys, %values over(%visible) {1} scale(scale))";
  constexpr std::string_view localPlusSelected = R"(
  %recent = window(window)
  %near, %near_lse = attend %q{0}, %keys, %values over(%recent) {1} scale(scale)
  %far, %far_lse = attend %q{0}, %auxiliary_k, %auxiliary_{2} over(%selected) scale(scale)
  %out, %lse = merge (%near, %near_lse), (%far, %far_lse))";
  text.body += fmt::format(fmt::runtime(form.local ? localPlusSelected : selectedOnly), text.stage,
                           form.sinks ? "sinks(%sinks)" : "", form.auxiliaryValues ? "v" : "k");
  if (!form.local)
    return;
  text.dimensions += ", A";
  text.parameters += ", window: int";
  text.inputs += ", %auxiliary_k: float[B, A, G, D]";
  if (form.auxiliaryValues)
    text.inputs += ", %auxiliary_v: float[B, A, G, D]";
}

std::string textOf(const Form &form) {
  Text text;
  addRowOps(form, text);
  text.body += fmt::format(R"(
  %old_keys = view %k_cache along(N)
  %old_values = view %v_cache along(N)
  %keys = append %k{} to %old_keys
  %values = append %v to %old_values
  %selected = indices %indices counts(%counts))",
                           text.stage);
  addAttention(form, text);
  return fmt::format(R"(sparse_attn.program @DynamicSparseAttention version 1
    dims({})
    params({})
    inputs({}) {{
  lengths(N) from(%seqlens_k) plus(1) least(S)
{}
  return out = %out
}}
)",
                     text.dimensions, text.parameters, text.inputs, text.body);
}

} // namespace

const Program &programOf(const Form &form) {
  static std::mutex mutex;
  static auto *const programs = new std::map<Form, Program>;
  const std::scoped_lock lock(mutex);
  if (!programs->contains(form))
    programs->emplace(form, Program::fromText(textOf(form), "DynamicSparseAttention"));
  return programs->at(form);
}

} // namespace sparse_attn::ort
