// The dispatcher ops of layers.h. Their schemas are in depthcli/ops/registration.py.
#include <vector>

#include "layers.h"
#include "library.h"

namespace depthcli::layers {
namespace {

int64_t in_panels(int64_t outputs) { return (outputs + kPanel - 1) / kPanel * kPanel; }

// The offsets of a view whose axes are two for its lines, two for its pixels, and any number for its channels.
class Tables {
 public:
  explicit Tables(const Tensor& view) {
    STD_TORCH_CHECK(view.scalar_type() == ScalarType::Float && view.dim() > 4 && view.numel() > 0,
                    "depthcli: a product takes float32 views of five axes or more");
    for (int64_t axis = 0; axis < view.dim(); ++axis) {
      const int64_t size = view.size(axis), stride = view.stride(axis);
      std::vector<int64_t>&table = tables_[std::min<int64_t>(axis / 2, 2)], longer;
      for (int64_t start : table) {
        for (int64_t index = 0; index < size; ++index) longer.push_back(start + index * stride);
      }
      table = std::move(longer);
    }
  }

  Strided strided() const { return {offsets(0), offsets(1), offsets(2)}; }
  bool operator==(const Tables& other) const { return std::equal(tables_, tables_ + 3, other.tables_); }

 private:
  Offsets offsets(int level) const { return {tables_[level].data(), int64_t(tables_[level].size())}; }
  std::vector<int64_t> tables_[3] = {{0}, {0}, {0}};
};

void product(Tensor x, Tensor weights, Tensor bias, std::optional<Tensor> skip, bool relu, Tensor y) {
  const Tables x_tables(x), y_tables(y);
  const Strided from = x_tables.strided(), to = y_tables.strided();
  STD_TORCH_CHECK(from.lines.count == to.lines.count && from.pixels.count == to.pixels.count &&
                      (!skip || Tables(*skip) == y_tables),
                  "depthcli: a product's views do not fit each other");
  const int64_t outputs = in_panels(to.channels.count);
  const Result result{checked(bias, {outputs}), skip ? static_cast<float*>(skip->data_ptr()) : nullptr,
                      static_cast<float*>(y.data_ptr()), relu};
  prefer_huge_pages(y);
  selected_layers().product({static_cast<float*>(x.data_ptr()),
                             checked(weights, {outputs / kPanel, from.channels.count, kPanel}), from, to, result});
}

Tensor winograd(Tensor x, Tensor weights, Tensor bias, std::optional<Tensor> skip, bool relu) {
  const int64_t batch = x.size(0), height = x.size(1), width = x.size(2), levels = x.size(3), inputs = x.size(4);
  STD_TORCH_CHECK(x.numel() > 0 && levels * inputs % kPanel == 0, "depthcli: a pixel needs a multiple of ", kPanel,
                  " numbers");
  const int64_t outputs = in_panels(bias.numel()), taps = weights.size(2) == inputs ? 1 : 3;
  const Tensor y = torch::stable::new_empty(x, {batch, height, width, levels, outputs});
  const Result result{checked(bias, {outputs}), skip ? checked(*skip, y.sizes()) : nullptr, checked(y, y.sizes()),
                      relu};
  prefer_huge_pages(y);
  selected_layers().winograd({checked(x, {batch, height, width, levels, inputs}),
                              checked(weights, {36, outputs / kPanel, taps * inputs, kPanel}), batch, height, width,
                              levels, inputs, outputs, taps, result});
  return y;
}

Tensor correlation(Tensor left, Tensor right, int64_t count, int64_t below, double epsilon) {
  STD_TORCH_CHECK(below >= 0 && below < count, "depthcli: a correlation must include the pixel's own column");
  const int64_t batch = left.size(0), height = left.size(1), width = left.size(2), groups = left.size(3);
  const Tensor y = torch::stable::new_empty(left, {batch, height, groups, width, count});
  prefer_huge_pages(y);
  selected_layers().correlation({checked(left, {batch, height, width, groups, left.size(4)}),
                                 checked(right, left.sizes()), checked(y, y.sizes()), batch * height, width, groups,
                                 left.size(4), count, below, float(epsilon)});
  return y;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(depthcli, CPU, library) {
  library.impl("strided_product", TORCH_BOX(&product));
  library.impl("winograd", TORCH_BOX(&winograd));
  library.impl("correlation", TORCH_BOX(&correlation));
}

}  // namespace depthcli::layers
