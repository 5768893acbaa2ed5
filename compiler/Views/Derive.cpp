// Puts views between a program and its inputs.
#include "compiler/Context.h"
#include "compiler/Passes.h"
#include "compiler/Views/Choices.h"
#include "compiler/Views/ComputedKeys.h"
#include "compiler/Views/Editor.h"

using namespace mlir;

namespace sparse_attn {

#define GEN_PASS_DEF_ADDVIEWSPASS
#include "compiler/Passes.h.inc"

namespace views {
namespace {

using Layout = Choices::Layout;

constexpr int64_t usualPage = 64;

class Derivation {
public:
  Derivation(ir::ProgramOp program, Choices given) : edit(program), choices(std::move(given)) {}

  void run() {
    if (ir::requestsOf(edit.program) || (choices.status && ir::reportOf(edit.program)))
      refuse(edit.program.getSymName() + " has views already");
    if (choices.queries != Layout::Dense || choices.keys != Layout::Dense ||
        !choices.formats.empty())
      addViews();
    if (choices.status)
      ir::ReportOp::create(edit, edit.addInput("status", "i32", Expr(1)),
                           edit.attribute(choices.strict ? std::optional<Expr>(1) : std::nullopt));
  }

private:
  /// Caches that share a page table.
  struct Paging {
    Expr pages, page;
    Value table;
  };

  void addViews() {
    findAxes();
    // Inputs are told apart by the shapes that the ops see.
    const SmallVector<Value> onQueries = queries == keys ? SmallVector<Value>() : along(queries);
    const SmallVector<Value> onKeys = along(keys);
    const auto computed =
        choices.decode ? computedKeysOf(edit.program, keys) : SmallVector<ComputedKeys>();
    for (const auto &[name, format] : choices.formats)
      if (llvm::none_of(computed, [&](const ComputedKeys &x) { return x.name == name; }) &&
          llvm::none_of(onKeys, [&](Value x) { return ir::externalName(x) == name && isRows(x); }))
        refuse("'" + name + "' must be an input float[" + batch.str() + ", " + keys.str() +
               ", ...] of rank 3 or 4 to be " + format);

    queryLength = addLength(queries, choices.queries, "query");
    keyLength = addLength(keys, choices.keys, "key");
    if (queryLength)
      for (Value input : onQueries)
        edit.storeAlong(input, *queryLength);
    if (choices.keys == Layout::Paged)
      addPages(onKeys);
    for (Value input : onKeys)
      storeKeys(input);
    for (const ComputedKeys &each : computed)
      cache(each, computed);
  }

  /// Those of the first product of queries and keys.
  void findAxes() {
    Block &body = edit.program.block();
    const auto first = llvm::find_if(body, llvm::IsaPred<ir::AttentionOp, ir::ScoreOp>);
    if (first == body.end())
      refuse(edit.program.getSymName() + " has no attend and no score, and so no requests");
    const std::vector<Expr> query = ir::tensorInfo(first->getOperand(0)).shape;
    batch = query[0];
    queries = query[1];
    keys = ir::tokensOfKeys(first->getOperand(1));
    for (const Expr &size : {batch, queries, keys})
      if (llvm::none_of(edit.program.getDims().getAsRange<ir::SymbolAttr>(),
                        [&](ir::SymbolAttr symbol) { return size.asName() == symbol.getName(); }))
        refuse("the batch size and the lengths must be dimensions, but one is " + size.str());
    if (queries != keys)
      return;
    if (choices.queries != choices.keys)
      refuse("queries and keys both have the length " + keys.str() + ", so they need one layout");
    choices.queries = Layout::Dense;
  }

  SmallVector<Value> along(const Expr &length) {
    return llvm::filter_to_vector(
        ValueRange(edit.program.block().getArguments()), [&](Value input) {
          const std::vector<Expr> shape = ir::tensorInfo(input).shape;
          return shape.size() > 1 && shape[0] == batch && shape[1] == length;
        });
  }

  /// Whether it can be a cache.
  static bool isRows(Value input) {
    const ir::TensorInfo info = ir::tensorInfo(input);
    return !info.type && (info.shape.size() == 3 || info.shape.size() == 4);
  }

  std::string formatOf(Value input) const { return formatOf(*ir::externalName(input)); }
  std::string formatOf(const std::string &name) const {
    const auto found = choices.formats.find(name);
    return found == choices.formats.end() ? "" : found->second;
  }

  std::optional<ir::Length> addLength(const Expr &dimension, Layout layout,
                                      const std::string &side) {
    if (layout == Layout::Dense)
      return std::nullopt;
    ir::Length length{dimension.str(), {}, {}};
    if (layout == Layout::Ragged)
      length.ragged =
          ir::RaggedOp::create(edit, dimension, edit.addInput(side + "_offsets", "i32", batch + 1),
                               edit.addDimension(side + "_rows", batch * dimension));
    else
      length.padded =
          ir::LengthsOp::create(edit, dimension, edit.addInput(side + "_lengths", "i32", batch),
                                nullptr, nullptr, layout == Layout::LeftPadded);
    return length;
  }

  /// Indexer records have no axis for the rows of a page, which could then be anything.
  Expr addPageSize(const std::string &name, bool hasAxis) {
    return hasAxis ? edit.addDimension(name, usualPage) : edit.addParameter(name, usualPage);
  }

  /// A default may name only dimensions.
  Paging addTable(const std::string &table, const std::string &prefix, const Expr &page,
                  bool hasAxis) {
    const Expr width = edit.addDimension(prefix + "table_width",
                                         ceilDiv(keys, hasAxis ? max(page, 1) : usualPage));
    return {edit.addDimension(prefix + "pages", batch * width), page,
            edit.addInput(table, "i32", {batch, width})};
  }

  /// What serves only to compute keys has a table of its own, whose old pages can be reused.
  void addPages(ArrayRef<Value> inputs) {
    const bool hasAxis = llvm::any_of(
        inputs, [&](Value input) { return isRows(input) && formatOf(input) != "indexer_fp8"; });
    const Expr page = addPageSize("page", hasAxis);
    std::optional<Paging> whole, recent;
    for (Value input : llvm::make_filter_range(inputs, isRows)) {
      const bool isRaw = choices.decode && isOnlyRaw(input);
      std::optional<Paging> &shared = isRaw ? recent : whole;
      if (!shared)
        shared =
            addTable(isRaw ? "recent_table" : "page_table", isRaw ? "recent_" : "", page, hasAxis);
      pagings[input] = *shared;
    }
  }

  /// Caches whose rows stand for equally many tokens share a table.
  const Paging &pagingOfPools(const Expr &stride, ArrayRef<ComputedKeys> all) {
    if (const auto known = poolPagings.find(stride.str()); known != poolPagings.end())
      return known->second;
    const bool hasAxis = llvm::any_of(all, [&](const ComputedKeys &each) {
      return ir::tensorInfo(each.rows).stride == stride && formatOf(each.name) != "indexer_fp8";
    });
    const std::string prefix =
        "pool" + (poolPagings.empty() ? "" : std::to_string(poolPagings.size() + 1)) + "_";
    return poolPagings[stride.str()] =
               addTable(prefix + "table", prefix, addPageSize(prefix + "page", hasAxis), hasAxis);
  }

  void cache(const ComputedKeys &computed, ArrayRef<ComputedKeys> all) {
    Value rows = computed.rows;
    if (const std::optional<std::string> name = ir::externalName(rows))
      refuse("decode computes only the newest rows of '" + *name + "', so it cannot be returned");
    const ir::TensorInfo info = ir::tensorInfo(rows);
    const Paging &paging = pagingOfPools(info.stride, all);
    std::vector<Expr> stored = info.shape;
    stored[0] = paging.pages;
    stored[1] = paging.page;
    const Value input = edit.addInput(computed.name, "float", stored);
    pagings[input] = paging;
    ir::ViewOp view = edit.addView(input, &*keyLength);
    view.getPagesMutable().assign(paging.table);
    if (info.stride != 1)
      view.setStrideAttr(edit.attribute(info.stride));
    if (const std::string format = formatOf(input); !format.empty())
      quantise(view, format, ArrayRef(info.shape).drop_front(2));

    const OpBuilder::InsertionGuard guard(edit);
    edit.setInsertionPointAfterValue(rows);
    auto append =
        ir::AppendOp::create(edit, rows.getType(), rows, view.getResult(), edit.attribute(queries));
    rows.replaceAllUsesExcept(append.getResult(), append);
  }

  void storeKeys(Value input) {
    const std::string name = *ir::externalName(input), format = formatOf(input);
    std::vector<Expr> shape = ir::tensorInfo(input).shape;
    const bool isCache = isRows(input);
    ir::ViewOp view;
    if (const auto [pages, page, table] = pagings.lookup(input); table) {
      std::vector<Expr> stored = shape;
      stored[0] = pages;
      stored[1] = page;
      edit.redeclare(input, "float", stored);
      view = edit.addView(input, &*keyLength);
      view.getPagesMutable().assign(table);
    } else if (keyLength && choices.keys != Layout::Paged) {
      view = edit.storeAlong(input, *keyLength);
    } else if (!format.empty()) {
      view = edit.addView(input, nullptr);
    }
    if (!format.empty())
      quantise(view, format, ArrayRef(shape).drop_front(2));
    if (!choices.append || !isCache)
      return;

    shape[1] = queries;
    Value rows = edit.addInput("new_" + name, "float", shape);
    if (const std::optional<ir::Length> &length = queries == keys ? keyLength : queryLength)
      rows = edit.storeAlong(rows, *length);
    auto append = ir::AppendOp::create(edit, rows.getType(), rows, view.getResult(), nullptr);
    view.getResult().replaceAllUsesExcept(append.getResult(), append);
  }

  void quantise(ir::ViewOp view, StringRef format, ArrayRef<Expr> row) {
    const Value input = view.getStored();
    const std::string name = *ir::externalName(input);
    std::vector<Expr> stored = ir::tensorInfo(input).shape;
    const Expr &width = row.back();
    if (format == "indexer_fp8") {
      const auto [pages, page, table] = pagings.lookup(input);
      if (!table || row.size() != 1)
        refuse("indexer_fp8 needs keys=paged, and '" + name + "' to have no axis of heads");
      view.setIndexerFp8Attr(edit.attribute(width));
      edit.redeclare(input, "u8", {pages, page * (width + 4)});
    } else if (format == "latent_fp8") {
      constexpr int64_t group = ir::ViewOp::latentGroup;
      view.setLatentFp8Attr(edit.attribute(width));
      stored.back() =
          edit.addDimension(name + "_bytes", width * 2 - floorDiv(width, group) * (group - 4));
      edit.redeclare(input, "u8", stored);
    } else {
      const bool perChannel = format.consume_back("_channels");
      view.getScaleMutable().assign(
          edit.addInput(name + "_scale", "f32", perChannel ? row.vec() : std::vector<Expr>{1}));
      edit.redeclare(input, format, stored);
    }
  }

  Editor edit;
  Choices choices;
  Expr batch, queries, keys;
  std::optional<ir::Length> queryLength, keyLength;
  /// By input, and by the text of a stride.
  DenseMap<Value, Paging> pagings;
  std::map<std::string, Paging> poolPagings;
};

struct AddViewsPass : impl::AddViewsPassBase<AddViewsPass> {
  using AddViewsPassBase::AddViewsPassBase;

  void runOnOperation() override {
    getOperation()->walk([&](ir::ProgramOp program) {
      try {
        Derivation(program, Choices(choices.getValue())).run();
      } catch (const Failure &fault) {
        program.emitError(Twine(fault.what()));
        signalPassFailure();
      }
    });
  }
};

} // namespace
} // namespace views

ParsedProgram withViews(const ParsedProgram &program, std::string_view views) {
  Session session(program);
  views::Derivation(session.program(), views::Choices(views)).run();
  return parseProgram(views::textOf(session.program()), "<views of " + program.fileName + ">");
}

} // namespace sparse_attn
