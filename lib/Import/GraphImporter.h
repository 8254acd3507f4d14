//===- GraphImporter.h - Names, scopes, functions and branches ------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_IMPORT_GRAPHIMPORTER_H
#define WEFT_LIB_IMPORT_GRAPHIMPORTER_H

#include "Broadcaster.h"
#include "ModelFile.h"
#include "Node.h"
#include <map>

#include <list>

namespace mlir::weft {

inline constexpr int64_t highestRank = 32;
/// Ranks that differ for longer than this are taken never to agree.
inline constexpr int mostSunkNodes = 64;
/// The doc string of the If that stands for a Squeeze.
inline constexpr llvm::StringLiteral squeezeNote = "A Squeeze without axes.";

/// What is known of a sequence.
struct Sequence {
  SmallVector<Value> items;
  /// In their place, a tensor that is cut along `axis` into pieces of `step`.
  Value whole = nullptr;
  int64_t axis = 0;
  SizeExpr step = 1;
  bool keepsAxis = true;
  /// `whole` is what the sequence's readers join it to, and no more is known.
  bool isJoined = false;
};

/// Returns true for a sequence, or a result of an unknown operator that has no
/// declared type.
inline bool isUntyped(Value value) {
  return value && isa<NoneType>(value.getType());
}

/// Calls `visit` for each name that `node` needs, through its subgraphs too.
void forEachNeededName(const onnx::NodeProto &node,
                       function_ref<void(StringRef)> visit);
/// Outside ONNX's own domain this is "DOMAIN.OPERATOR".
std::string getOperatorName(const onnx::NodeProto &node);
std::vector<onnx::TypeProto> describeInputs(const Node &node);
/// Gives `results` as the outputs that are present.
LogicalResult givePresent(Node &node, ValueRange results);
bool isSqueezeWithoutAxes(const onnx::NodeProto &node);

/// Fills a function from an ONNX graph, calling a rule for each node.
class GraphImporter {
public:
  static constexpr int64_t longestSizeList = 1024;

  /// With `forksAtSqueeze`, a Squeeze whose rank depends on a size becomes an
  /// If, and the import fails unless the ranks come to agree.
  GraphImporter(ModelFile &file, func::FuncOp function,
                const ImportOptions &options, bool forksAtSqueeze);

  /// Imports the main graph, whose inputs are the function's arguments.
  FailureOr<SmallVector<Value>> importMainGraph();

  /// Returns the axes that an output of the main graph lacks where their size
  /// is 1.
  SmallVector<int64_t> getSqueezedAxes(StringRef output) const {
    return squeezedAxes.lookup(output);
  }

  TensorBuilder &getBuilder() { return b; }
  Evaluator &getEvaluator() { return *evaluator; }
  Broadcaster &getBroadcaster() { return broadcaster; }
  int64_t takeRandomStream() { return randomStreams++; }
  int64_t takeNoiseSeed() { return noiseSeeds++; }

  const Sequence *findSequence(Value value) const {
    auto found = sequences.find(value.getAsOpaquePointer());
    return found == sequences.end() ? nullptr : &found->second;
  }
  LogicalResult giveSequence(Node &node, const Sequence &sequence);

  /// Notes a tensor that in the source lacks those of its first axes that
  /// are 1.
  void noteLeadingOnes(Value tensor) { withLeadingOnes.insert(tensor); }
  /// Assumes that they are not, unless another of these operands has as many.
  void settleLeadingOnes(ArrayRef<Value> operands);

  /// Returns null after reporting an error.
  Value importTensor(const onnx::TensorProto &tensor, StringRef name,
                     bool isInitializer = false);
  /// Return a parameter as one of another name, or as one that is not learned,
  /// and anything else as it is.
  Value rename(Value tensor, StringRef name);
  Value keepFixed(Value tensor);
  /// Returns the bytes that a tensor of 2 or 4 bits was unpacked from, or null.
  Value findPackedBytes(Value tensor) const {
    return packedBytes.lookup(tensor);
  }

  /// What was evaluated in a region may rest on its assumptions.
  void forgetEvaluations() {
    evaluator.emplace(b, longestSizeList, /*wantsSizes=*/true);
    namedSizes.clear();
  }

  /// Returns a fresh symbol for a size whose formula is long, as formulas can
  /// double with each node.
  SizeExpr shorten(const SizeExpr &size) {
    return size.isLong() ? name(size) : size;
  }
  SizeExpr name(const SizeExpr &size);

  /// Returns false for a tensor that follows from sizes and constants alone.
  bool isData(Value tensor) const;

  /// Returns false for a model in which no fusion could gain from sizes.
  bool hasProducts() const { return multiplies; }

  /// Returns the types of the state that a loop turned out to need when it was
  /// last imported, which it is again for each attempt at a loop around it.
  SmallVector<Type> &getLoopState(const Node &node) {
    return loopStates[{&node.proto, b.getLoc().getAsOpaquePointer()}];
  }
  /// Erases an op once the import is done, and no analysis refers to it.
  void discard(Operation *op) { drafts.push_back(op); }

private:
  using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;
  using Opsets = google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>;

  /// One call of a function, or the model itself.
  struct Frame {
    llvm::StringMap<int64_t> opsets;
    llvm::StringMap<const onnx::AttributeProto *> attributes;
    /// The name of the calling node, which the names in the body follow.
    std::string prefix;
    /// The bodies of ONNX's own operators have no names worth keeping.
    bool namesNodes = true;
  };

  /// The tensors of one graph. A null value is an absent argument.
  struct Scope {
    const Frame &frame;
    Scope *parent;
    llvm::StringMap<Value> values = {};
    llvm::StringMap<const onnx::TypeProto *> declaredTypes = {};
    /// The nodes that read each name. Null stands for the graph's outputs.
    llvm::StringMap<SmallVector<const onnx::NodeProto *, 1>> readers = {};

    bool isOnlyReadBy(StringRef name,
                      function_ref<bool(const onnx::NodeProto &)> fits) const;

    std::optional<Value> find(StringRef name) const;
  };

  LogicalResult readOpsets(const Opsets &opsets, Frame &frame);
  FailureOr<SmallVector<Value>> importGraph(const onnx::GraphProto &graph,
                                            Scope &scope);
  LogicalResult importNodes(const Nodes &nodes, Scope &scope);
  LogicalResult importNode(const onnx::NodeProto &proto, Scope &scope);
  LogicalResult expandNode(Node &node, Scope &scope);
  LogicalResult importIf(Node &node, Scope &scope);
  /// Returns a value of no known type that the graphs of `node` read, or null.
  Value findUnknownCapture(const onnx::NodeProto &node,
                           const Scope &scope) const;
  /// Imports a node that has such a value.
  LogicalResult importCapturing(Node &node, Scope &scope);
  LogicalResult importBranches(Node &node, Scope &scope,
                               const SizeExpr &condition, bool isSunk);
  struct Fork;
  /// Returns an If whose branches give `node` an input in different ranks.
  const Fork *findFork(const Node &node, const Scope &scope);
  LogicalResult sinkIntoFork(Node &node, Scope &scope, const Fork &fork);
  /// Gives a type to an output of the main graph that is a fork's result.
  FailureOr<Value> settleFork(Value result, const onnx::ValueInfoProto &output,
                              Scope &scope);
  /// Returns null unless the fork's result lacks an axis just where that has
  /// size 1. Otherwise returns it with that axis.
  FailureOr<Value> unsqueezeFork(const Fork &fork, unsigned number,
                                 StringRef output, Scope &scope);
  /// Returns true if the tensor goes only to outputs, through nodes that treat
  /// all ranks alike.
  bool endsElementwise(StringRef name, const Scope &scope, int depth = 0) const;
  /// Returns nothing if the Squeeze's own rule will do.
  std::optional<LogicalResult> importSqueezeWithoutAxes(Node &node,
                                                        Scope &scope);
  /// Imports the nodes of a branch that is sure to be taken in place of its If.
  LogicalResult inlineBranch(Node &node, Scope &scope, int side);
  /// Forks on whether `axis`, the first dynamic one, has size 1.
  LogicalResult forkAtSqueeze(Node &node, Scope &scope, int64_t axis);
  LogicalResult importMadeIf(Node &node, Scope &scope,
                             const onnx::NodeProto &made);
  LogicalResult importLoop(Node &node, Scope &scope);
  LogicalResult importScan(Node &node, Scope &scope);
  FailureOr<SmallVector<Value>> importBody(const onnx::GraphProto &body,
                                           Scope &outer,
                                           ArrayRef<Value> inputs);
  LogicalResult importCall(Node &node, const onnx::FunctionProto &function,
                           const Frame &caller, bool isLocal);
  LogicalResult importOpaque(Node &node, Scope &scope);
  /// Makes the op that stands for `node`, with results of these types.
  FailureOr<OpaqueOp> createOpaque(Node &node, Scope *scope,
                                   ArrayRef<Type> types);
  /// `first` is the first op of what `node` has been expanded to.
  bool mayKeep(Node &node, Scope &scope, Block::iterator first);
  LogicalResult keepNode(Node &node, Scope &scope, Block::iterator first);
  /// Returns true if ONNX output can hold `node` as it is.
  bool canWrite(Node &node) const;
  LogicalResult keepUnexpanded(Node &node, Scope &scope);
  /// Returns the tensor that `reader` joins a kept loop's `list` to.
  FailureOr<Value> keepJoin(const onnx::NodeProto &reader, Value list,
                            Type type);
  LogicalResult importStandardFunction(Node &node, Scope &scope);
  Value shortenSizes(Value tensor);
  void define(Scope &scope, StringRef name, Value value);
  Location locate(const Twine &name);

  ModelFile &file;
  func::FuncOp function;
  const ImportOptions &options;
  OpBuilder builder;
  SizeAnalysis sizes;
  TensorBuilder b;
  std::optional<Evaluator> evaluator;
  bool multiplies, forksAtSqueeze;
  Broadcaster broadcaster;
  Scope *mainScope = nullptr;
  int depth = 0;
  int64_t importedNodes = 0, randomStreams = 0, noiseSeeds = 0;
  std::map<const void *, Sequence> sequences;
  DenseSet<Value> withLeadingOnes;
  /// The tensors that follow from the elements of a weight or an input.
  DenseSet<Value> data;
  struct Fork {
    onnx::NodeProto node;
    /// How many nodes have been moved into its branches.
    int sunk;
    /// That of the call whose names its branches use.
    std::string prefix;
    SizeExpr condition;
    /// Of each branch's results.
    SmallVector<Shape> thenShapes, elseShapes;
    /// The ranks agree, but the branches give different lists of sizes.
    bool listsSizes;
  };
  std::map<Operation *, Fork> forks;
  int sunkNodes = 0;
  std::list<onnx::GraphProto> inlinedBranches;
  /// The axes that tensors of the main graph lack where their size is 1.
  llvm::StringMap<SmallVector<int64_t>> squeezedAxes;
  /// Whether a Squeeze has had more dynamic sizes than the one that it forks
  /// on.
  bool squeezesSeveral = false;
  bool isInGuard = false;
  DenseMap<Value, Value> packedBytes;
  SmallVector<std::pair<SizeExpr, SizeExpr>> namedSizes;
  std::map<std::pair<const void *, const void *>, SmallVector<Type>> loopStates;
  SmallVector<Operation *> drafts;
  SmallVector<const onnx::FunctionProto *> callees;
};

/// Converts a declared type, whose rank must be known.
Expected<RankedTensorType> convertType(const onnx::TypeProto &type,
                                       MLIRContext *context);

} // namespace mlir::weft

#endif // WEFT_LIB_IMPORT_GRAPHIMPORTER_H
