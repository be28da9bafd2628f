#include "lift_code.hpp"

#include "messages.hpp"

namespace graformer {
namespace {

Artifact lift_code_in(const Bundle& bundle) {
  if (!bundle.describes_its_code()) {
    unavailable("C++ lifts only with a bundle of format 3 or later; ", bundle.how_to_upgrade());
  }
  return runnable_code(bundle.lift_artifacts).front();
}

std::size_t row_bytes_of(const Bundle& bundle, const EntryPoint::Section& section) {
  if (section.type == "u8") return section.count;
  if (section.type == "f32" || section.type == "u32") return 4 * section.count;
  if (section.type == "f64" || section.type == "i64" || section.type == "u64") return 8 * section.count;
  bundle.too_new(text("its workspace holds ", section.type));
}

std::size_t workspace_bytes_of(const Bundle& bundle, const char* entry_point) {
  constexpr std::size_t kMaxBytes = 1 << 20;
  std::size_t bytes = 0;
  for (const auto& section : bundle.entry_point(entry_point).workspace) bytes += row_bytes_of(bundle, section);
  if (bytes == 0 || bytes > kMaxBytes) bundle.damaged(text(entry_point, " has a workspace of ", bytes, " bytes"));
  return bytes;
}

template <typename Row>
void find_section(const Bundle& bundle, const char* name, const char* type, std::size_t count, Section<Row>& place) {
  for (const EntryPoint::Section& section : bundle.entry_point("prepare").workspace) {
    place.row_bytes = row_bytes_of(bundle, section);
    if (section.name == name && section.type == type && section.count == count) return;
    place.start += place.row_bytes;
  }
  bundle.damaged(text("its workspace has no ", name, " of ", count, " ", type));
}

}  // namespace

LiftCode::LiftCode(const Bundle& bundle) : LiftCode(bundle, lift_code_in(bundle)) { check_lift_probes(bundle, *this); }

#define GRAFORMER_POINTER(member) GRAFORMER_MEMBER(LiftCall, member, "pointer")
#define GRAFORMER_I64(member) GRAFORMER_MEMBER(LiftCall, member, "i64")
#define GRAFORMER_F64(member) GRAFORMER_MEMBER(LiftCall, member, "f64")

LiftCode::LiftCode(const Bundle& bundle, const Artifact& artifact)
    : skeleton(bundle.skeleton),
      takes_height(bundle.takes_height),
      workspace_bytes(workspace_bytes_of(bundle, "prepare")),
      track_bytes(workspace_bytes_of(bundle, "smooth")),
      code_(bundle, artifact),
      prepare_(bind(
          bundle, "prepare",
          {GRAFORMER_I64(count), GRAFORMER_POINTER(workspace), GRAFORMER_POINTER(inputs), GRAFORMER_POINTER(pixels),
           GRAFORMER_I64(pixels_itemsize), GRAFORMER_I64(pixels_person_stride), GRAFORMER_I64(pixels_point_stride),
           GRAFORMER_POINTER(scores), GRAFORMER_I64(scores_itemsize), GRAFORMER_I64(scores_person_stride),
           GRAFORMER_I64(scores_point_stride), GRAFORMER_I64(table_rows), GRAFORMER_POINTER(table_points),
           GRAFORMER_POINTER(table_weights), GRAFORMER_POINTER(lens), GRAFORMER_I64(lens_stride),
           GRAFORMER_POINTER(left), GRAFORMER_I64(left_stride), GRAFORMER_F64(min_score)})),
      finish_(bind(
          bundle, "finish",
          {GRAFORMER_I64(count), GRAFORMER_POINTER(workspace), GRAFORMER_POINTER(poses), GRAFORMER_F64(max_misfit)})),
      locate_(bind(bundle, "locate", {GRAFORMER_I64(count), GRAFORMER_POINTER(workspace), GRAFORMER_POINTER(poses)})),
      smooth_(bind(bundle, "smooth",
                   {GRAFORMER_I64(count), GRAFORMER_POINTER(states), GRAFORMER_POINTER(poses), GRAFORMER_POINTER(roots),
                    GRAFORMER_POINTER(valid), GRAFORMER_F64(time_s), GRAFORMER_F64(min_cutoff_hz), GRAFORMER_F64(beta),
                    GRAFORMER_F64(height_m)})) {
  find_section(bundle, "extent", "f32", 3, extent);
  find_section(bundle, "fault", "u8", 1, fault);
  find_section(bundle, "roots", "f32", 3, roots);
  find_section(bundle, "misfit", "f32", 1, misfit);
  find_section(bundle, "seen", "u8", bundle.joints(), seen);
  find_section(bundle, "valid", "u8", 1, valid);
  find_section(bundle, "overflowed", "u8", 1, overflowed);
}

LiftCode::Function LiftCode::bind(const Bundle& bundle, const char* name, std::initializer_list<Member> members) const {
  return {Signature(bundle, name, "record", members), code_.function<void(const void*)>(bundle, name)};
}

}  // namespace graformer
