#ifndef SPARSE_ATTN_PASSES_TD
#define SPARSE_ATTN_PASSES_TD

include "mlir/Pass/PassBase.td"

def DifferentiatePass : Pass<"sparse-attn-differentiate", "::mlir::ModuleOp"> {
  let summary = "Derive the backward of each program";
  let description = [{
    Needs a program that is not specialised. It becomes the training forward, which also returns
    what the backward needs, as `saved_*`. The backward follows it, as `@NAME_backward`: a program
    that reads `d_OUTPUT` and gives `d_INPUT`.

    Results of attends and merges are saved, and so are selections, as lists. All else is computed
    again.
  }];
  let options = [
    ListOption<"inputs", "inputs", "std::string",
               "The inputs whose gradients are wanted; by default all that a gradient reaches">,
    ListOption<"outputs", "outputs", "std::string",
               "The outputs on which a gradient arrives; by default out">,
    Option<"keep", "keep", "std::string", [{"both"}], "What remains: both, forward or backward">,
  ];
}

def SpecializePass : Pass<"sparse-attn-specialize"> {
  let summary = "Fix the float type, the compiled symbols and the alignment classes";
  let description = [{
    Records a specialisation on each program, and folds the compiled symbols into every expression
    of its ops. The declarations stay as they are. What is not given comes from the program's
    defaults, and each tensor has its best useful alignment. Values that break a requirement of the
    program are an error.

    With `symbols=H=8`, `value(H * 2) : i32` becomes `arith.constant 16 : i32`.
  }];
  let options = [
    Option<"arch", "arch", "std::string", [{"sm_90a"}], "The architecture">,
    Option<"dtype", "dtype", "std::string", [{"bf16"}], "The float type: bf16, f16 or f32">,
    ListOption<"symbols", "symbols", "std::string", "Dimensions and parameters, as H=8,D=64">,
    ListOption<"alignment", "alignment", "std::string",
               "Tensors' classes, as q=strided,k=contiguous,v=vectorised">,
    Option<"deterministic", "deterministic", "bool", "false",
           "The same bits on every run, whatever the other queries are">,
  ];
}

def AddViewsPass : Pass<"sparse-attn-add-views"> {
  let summary = "Derive a program over ragged, padded, paged or quantised storage";
  let description = [{
    Needs a program that has no views and is not specialised. Declares each input as it is stored,
    and puts a `view` before its uses. No other op changes.

    With `views=queries=ragged`, `%q: float[B, S, H, D]` becomes `%q: float[query_rows, H, D]`, which
    `view %q along(S)` reads after `ragged(S) offsets(%query_offsets) rows(query_rows)`.
  }];
  let options = [
    Option<"choices", "views", "std::string", [{""}], "As queries=ragged,keys=paged,append">,
  ];
}

def LowerViewsPass : Pass<"sparse-attn-lower-views"> {
  let summary = "Prepare a program with views to run on one request at a time";
  let description = [{
    Needs a specialised program whose patterns are not planned. In its regions the batch becomes
    `value(_request)`, except as the first index of a tensor with a batch axis. A strict `report`
    gets an `audit` for each list.
  }];
}

def LowerSelectionPass : Pass<"sparse-attn-lower-selection"> {
  let summary = "Turn selections into ops that write tensors, and split second sources off";
  let description = [{
    Needs a specialised program. Leaves no `top_k`, `top_p`, `expand`, `list` or `also`.

    A selection becomes a `select`, and its uses as a pattern become `chosen`. A `list` becomes the
    results of the `select` itself, or a `token_list` if it expands them or adds a tail. An attend
    with two sources becomes two attends and a `merge`, where the first takes the sinks.
  }];
}

def PlanIterationPass : Pass<"sparse-attn-plan-iteration"> {
  let summary = "Give each attend its own pattern in a normal form";
  let description = [{
    Needs a specialised program with lowered selections. Leaves `ranged` for a pattern without
    lists, `listed` for one with lists, and no other pattern op. A selection is a list, unless the
    attend has `masked_tiles`: then it is a leftover that reads the bitmap.

    `intersect(causal, documents)` becomes the bounds [0, t + 1) and a leftover that compares two
    ids. `union(indices, window)` becomes the window's slots and then the list's, where an entry
    that lies in the window is empty.
  }];
}

#endif
