// A table or a view of one, as a model.
#pragma once

#include <embedbag/model/table/lone_batch.hpp>
#include <embedbag/model/table/one_sample.hpp>
#include <embedbag/model/table/table.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

template <class Table>
struct table_kind : lone_kind {
  template <class Self>
  static auto tables(Self& self) {
    return lazy_list{just_one{},
                     [&self](std::int64_t /*index*/) { return table_part<decltype(self.view())>{self.view()}; }};
  }

  static table_shape shape(const Table& rows, std::int64_t /*table*/) {
    return {rows.view().rows(), rows.view().dim()};
  }

  template <memory_space Space>
  static table<layout_of<Table>, Space> empty_like(const Table& rows) {
    return {rows.view().rows(), rows.view().dim(), rows.view().layout()};
  }

  template <back_end Backend, pooling_rule Pooling>
  static bool look_up_sample(Backend& backend, const Table& rows, const bag_arrays& batch, const any_matrix& out,
                             const Pooling& rule) {
    return look_up_one_bag(backend, readable<Backend>(rows), batch, out, rule);
  }
};

template <table_like Table>
struct model_kind<Table> : table_kind<Table> {};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
