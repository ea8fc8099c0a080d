// Asynchronous copies. A load's result is shared memory as it lies, and a store's is the whole tensor.
#include "conformance/case.h"
#include "ir/support/text.h"

namespace warpsmith::conformance {
namespace {

constexpr int kTileBytes = 4096;
constexpr int kTensorBytes = 16384;
constexpr std::string_view kSignal = "mbarrier::complete_tx::bytes";
constexpr std::string_view kDrain = "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;";
constexpr std::string_view kClusterSync = "barrier.cluster.arrive; barrier.cluster.wait;\n";

std::function<std::string(Random&)> tensor_of(const std::string& type) {
  return [type](Random& random) {
    return FloatFormat(type).exponent_bits > 0 ? real_elements(type, kTensorBytes + 16, random)
                                               : random_bytes(kTensorBytes + 16, random);
  };
}

/// The first thread of each of `blocks` runs `copy`, which brings `bytes` into each block.
Case load_case(std::string name, const std::string& copy, int64_t bytes, int blocks = 1) {
  return {
      .name = std::move(name),
      .body = stage_input(kTileBytes) + make_barrier(1) +
              ptx("@!%p0 bra WAIT; mbarrier.arrive.expect_tx.shared.b64 _, [%barrier], $0;\n$1\nWAIT:", bytes, copy) +
              wait_for_phase(0) + std::string(kClusterSync) + dump_tile(kTileBytes),
      .input = tensor_of("b32"),
      .output_bytes = blocks * kTileBytes,
      .blocks = blocks,
      .attributes = blocks > 1 ? ptx(".explicitcluster .reqnctapercluster $0, 1, 1", blocks) : "",
      .shared_bytes = kTileBytes};
}

Case store_case(std::string name, const std::string& copy, const std::string& type = "b32") {
  return {.name = std::move(name),
          .body = stage_input(kTileBytes) + copy_input_to_output(kTensorBytes) +
                  ptx("setp.eq.u32 %p0, %lane, 0; @%p0 $0\n$1", copy, kDrain),
          .input = tensor_of(type),
          .output_bytes = kTensorBytes,
          .result = type,
          .shared_bytes = kTileBytes};
}

void add_thread_copies(Cases& cases) {
  const std::string start = "st.shared.v4.b32 [%cell], {1, 2, 3, 4}; and.b64 %d1, %d0, -16; ";
  const std::string checksum = " ld.shared.v2.b64 {d, %d2}, [%cell]; mad.lo.u64 d, %d2, 3, d;";
  add_lanewise(cases, "cp.async.ca.shared.global/T", "4 8 16", "b64 b64",
               start + "$0 [%cell], [%d1], $1; cp.async.commit_group; cp.async.wait_group 0;" + checksum);
  add_lanewise(
      cases, "cp.async.ca.shared.global/short-source-T", "4 8 16", "b64 b64 byte",
      start + "add.u32 %r0, $1, 1; rem.u32 b, b, %r0; $0 [%cell], [%d1], $1, b; cp.async.wait_all;" + checksum);
  add_lanewise(cases, "cp.async.cg.shared.global(|.L2::128B)/ignored-source", "", "b64 b64 pred",
               start + "$0 [%cell], [%d1], 16, b; cp.async.wait_all;" + checksum);
  add_lanewise(cases, "cp.async.mbarrier.arrive.noinc.shared.b64", "", "b64 b64",
               make_barrier(128) + start + "cp.async.cg.shared.global [%cell], [%d1], 16; $0 [%barrier];" +
                   wait_for_phase(0) + "xor.b32 %cell, %cell, 1008;" + checksum);
}

void add_bulk_copies(Cases& cases) {
  const std::string load = ptx("cp.async.bulk.shared::cluster.global.$0", kSignal);
  cases.push_back(load_case(load, load + " [%tile+48], [%in+4112], 1040, [%barrier];", 1040));
  cases.push_back(load_case(load + ".multicast::cluster",
                            ptx("mov.u32 %r0, %cluster_ctarank; mad.lo.u32 %r1, %r0, 512, %tile; "
                                "mad.wide.u32 %d1, %r0, 1024, %in; mov.b16 %h0, 15; "
                                "$0.multicast::cluster [%r1], [%d1+4096], 256, [%barrier], %h0;",
                                load),
                            1024, 4));
  for (const std::string& opcode : {ptx("cp.async.bulk.shared::cluster.shared::cta.$0", kSignal),
                                    ptx("cp.reduce.async.bulk.shared::cluster.shared::cta.$0.add.u32", kSignal)}) {
    cases.push_back(
        load_case(opcode,
                  "mov.u32 %r0, %cluster_ctarank; mad.lo.u32 %r3, %r0, 64, %tile; xor.b32 %r0, %r0, 1; "
                  "mapa.shared::cluster.u32 %r1, %tile, %r0; mapa.shared::cluster.u32 %r2, %barrier, %r0; " +
                      opcode + " [%r1+2048], [%r3], 512, [%r2];",
                  512, 2));
  }
  const std::string_view operands = " [%out+32], [%tile+1024], 2064;";
  const std::string store = "cp.async.bulk.global.shared::cta.bulk_group";
  cases.push_back(store_case(store, store + std::string(operands)));
  for (const std::string_view pattern : {"(add|min|max).(u32|s32|u64)", "(min|max).(s64|f16|bf16)", "(inc|dec).u32",
                                         "(and|or|xor).(b32|b64)", "add.(f32|f64|noftz.f16|noftz.bf16)"}) {
    for (const std::string& opcode : expand(ptx("cp.reduce.async.bulk.global.shared::cta.bulk_group.$0", pattern)))
      cases.push_back(store_case(opcode, opcode + std::string(operands), opcode.substr(opcode.rfind('.') + 1)));
  }
}

struct Box {
  std::string name;
  Executable::TensorMap map;
  Extents corner;
  int tile_offset = 0;

  int64_t bytes() const {
    int64_t total = size_of(map.dtype);
    for (size_t d = 0; d < map.box.size(); ++d)
      total *= d == 0 || map.element_strides.empty() ? map.box[d] : ceil_div(map.box[d], map.element_strides[d]);
    return total;
  }
  std::string suffix() const { return ptx("/$0-swizzle$1-$2", name_of(map.dtype), map.swizzle, name); }
};

void add_tensor_load(Cases& cases, const Box& box) {
  const std::string opcode = ptx("cp.async.bulk.tensor.$0d.shared::cluster.global.$1", box.corner.size(), kSignal);
  cases.push_back(load_case(opcode + box.suffix(),
                            ptx("$0 [%tile+$1], [%map, {$2}], [%barrier];", opcode, box.tile_offset, join(box.corner)),
                            box.bytes()));
  cases.back().maps = {box.map};
}

void add_tensor_store(Cases& cases, Box box, const std::string& reduction = "") {
  const std::string opcode = ptx("cp$1.async.bulk.tensor.$0d.global.shared::cta$2.bulk_group", box.corner.size(),
                                 reduction.empty() ? "" : ".reduce", reduction);
  cases.push_back(store_case(opcode + box.suffix(),
                             ptx("$0 [%map, {$2}], [%tile+$1];", opcode, box.tile_offset, join(box.corner)),
                             is_float(box.map.dtype) ? std::string(name_of(box.map.dtype)) : "b32"));
  box.map.buffer.kind = Executable::Buffer::Kind::Output;
  cases.back().maps = {box.map};
}

/// A matrix of 40 padded rows, with a box as wide as the swizzle.
Executable::TensorMap matrix_map(DType type, int swizzle) {
  const int size = size_of(type);
  return {.dtype = type,
          .sizes = {304 / size - 1, 40},
          .strides = {1, 336 / size},
          .box = {(swizzle == 0 ? 48 : swizzle) / size, 20},
          .swizzle = swizzle};
}

void add_swizzled_copies(Cases& cases, int swizzle) {
  std::vector<Box> boxes;
  for (const DType type : {DType::U8, DType::BF16, DType::F32, DType::F64})
    boxes.push_back({"inside", matrix_map(type, swizzle), {32 / size_of(type), 3}});
  const Executable::TensorMap map = matrix_map(DType::F16, swizzle);
  boxes.push_back({"past-the-end", map, {144, 29}});
  boxes.push_back({"unaligned-tile", map, {8, 1}, 384});
  boxes.push_back({"every-third-row", map, {8, 1}});
  boxes.back().map.element_strides = {1, 3};
  if (swizzle > 0) {
    boxes.push_back({"short-rows", map, {8, 1}});
    boxes.back().map.box[0] /= 2;
  }
  for (const size_t rank : {1, 3, 4, 5}) {
    const auto first = [&](Extents all) { return Extents(all.begin(), all.begin() + rank); };
    boxes.push_back({"partly-outside",
                     {.dtype = DType::F16,
                      .sizes = first({72, 3, 3, 3, 2}),
                      .strides = first({1, 80, 256, 800, 2560}),
                      .box = first({map.box[0], 3, 2, 2, 2}),
                      .swizzle = swizzle},
                     first({16, 1, 0, 2, 0})});
  }
  for (const Box& box : boxes) {
    add_tensor_load(cases, box);
    add_tensor_store(cases, box);
  }
  add_tensor_load(cases, {"before-the-start", map, {-8, -5}});
  add_tensor_load(cases, {"all-outside", map, {400, 3}});
  add_tensor_store(cases, {"inside", matrix_map(DType::F32, swizzle), {8, 30}}, ".add");

  const std::string multicast = ptx("cp.async.bulk.tensor.2d.shared::cluster.global.$0.multicast::cluster", kSignal);
  Box half = {"halves", map};
  half.map.box[1] = 16;
  cases.push_back(load_case(multicast + half.suffix(),
                            "mov.u32 %r0, %cluster_ctarank; mad.lo.u32 %r1, %r0, 2048, %tile; mul.lo.u32 %r2, %r0, 17; "
                            "mov.b16 %h0, 3; " +
                                multicast + " [%r1], [%map, {8, %r2}], [%barrier], %h0;",
                            2 * half.bytes(), 2));
  cases.back().maps = {half.map};
}

}  // namespace

void add_copy_cases(Cases& cases) {
  add_thread_copies(cases);
  add_bulk_copies(cases);
  for (const int swizzle : {0, 32, 64, 128}) add_swizzled_copies(cases, swizzle);
  for (const std::string& reduction : words(".add .min .max")) {
    for (const DType type : {DType::I32, DType::F16, DType::BF16})
      add_tensor_store(cases, {"inside", matrix_map(type, 0), {8, 2}}, reduction);
  }
  for (const std::string& reduction : words(".and .or .xor"))
    add_tensor_store(cases, {"inside", matrix_map(DType::I32, 0), {8, 2}}, reduction);
}

}  // namespace warpsmith::conformance
