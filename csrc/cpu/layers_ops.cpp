// The dispatcher ops of layers.h. Their schemas are in depthcli/ops/registration.py.
#include <algorithm>
#include <vector>

#include "kernels.h"
#include "layers.h"
#include "library.h"

namespace depthcli::layers {
namespace {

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
    std::vector<int64_t>& footprint = tables_[3];
    for (size_t pixel = 0; pixel < Strided::kNeighbours && pixel < tables_[1].size(); ++pixel) {
      for (int64_t channel : tables_[2]) {
        const int64_t line = (tables_[1][pixel] + channel) / 16 * 16;
        if (footprint.empty() || footprint.back() != line) footprint.push_back(line);
      }
    }
    std::sort(footprint.begin(), footprint.end());
    footprint.erase(std::unique(footprint.begin(), footprint.end()), footprint.end());
  }

  Strided strided() const { return {offsets(0), offsets(1), offsets(2), offsets(3)}; }

 private:
  Offsets offsets(int level) const { return {tables_[level].data(), int64_t(tables_[level].size())}; }
  std::vector<int64_t> tables_[4] = {{0}, {0}, {0}, {}};
};

bool are_laid_out_alike(const Tensor& a, const Tensor& b) {
  bool alike = a.scalar_type() == b.scalar_type() && a.sizes().equals(b.sizes());
  for (int64_t axis = 0; alike && axis < a.dim(); ++axis) alike = a.size(axis) == 1 || a.stride(axis) == b.stride(axis);
  return alike;
}

void product(Tensor x, Tensor weights, Tensor bias, std::optional<Tensor> skip, bool relu, Tensor y) {
  const Tables x_tables(x), y_tables(y);
  const Strided from = x_tables.strided(), to = y_tables.strided();
  STD_TORCH_CHECK(from.lines.count == to.lines.count && from.pixels.count == to.pixels.count &&
                      (!skip || are_laid_out_alike(*skip, y)),
                  "depthcli: a product's views do not fit each other");
  const int64_t outputs = rounded_up(to.channels.count, kPanel);
  const Result result{checked(bias, {outputs}), skip ? static_cast<float*>(skip->data_ptr()) : nullptr,
                      static_cast<float*>(y.data_ptr()), relu};
  prefer_huge_pages(y);
  selected_layers().product({static_cast<float*>(x.data_ptr()),
                             checked(weights, {outputs / kPanel, from.channels.count, kPanel}), from, to, result});
}

Tensor thin_product(Tensor a, Tensor b) {
  STD_TORCH_CHECK(a.scalar_type() == ScalarType::Float && a.dim() == 2 && a.numel() > 0 && b.size(1) % kPanel == 0,
                  "depthcli: a thin product takes float32 matrices, and a multiple of ", kPanel, " columns");
  const int64_t rows = a.size(0), inputs = a.size(1), columns = b.size(1);
  const Tensor y = torch::stable::new_empty(a, {rows, columns});
  prefer_huge_pages(y);
  selected_layers().thin_product({static_cast<float*>(a.data_ptr()), checked(b, {inputs, columns}),
                                  checked(y, y.sizes()), rows, inputs, columns, a.stride(0), a.stride(1)});
  return y;
}

Tiled tiled(const Tensor& x, int64_t outputs, int64_t taps, int64_t points, int64_t padding) {
  STD_TORCH_CHECK(points == 64 || points == 100, "depthcli: a tile has 64 or 100 points");
  STD_TORCH_CHECK(x.dim() == 5 && x.numel() > 0 && x.size(3) * x.size(4) % kPanel == 0 && outputs % kPanel == 0,
                  "depthcli: a pixel needs a multiple of ", kPanel, " numbers");
  const int64_t growth = 2 * padding - (points == 64 ? 2 : 4), height = x.size(1) + growth, width = x.size(2) + growth;
  STD_TORCH_CHECK(height > 0 && width > 0, "depthcli: the maps are smaller than the kernel");
  return {checked(x, x.sizes()), x.size(0), height, width, x.size(3), x.size(4), outputs, taps, x.size(1), x.size(2),
          padding, points};
}

Tensor winograd(Tensor x, Tensor weights, Tensor bias, std::optional<Tensor> skip, bool relu, int64_t padding) {
  const Tiled job = tiled(x, bias.numel(), weights.size(2) == x.size(4) ? 1 : 3, weights.size(0), padding);
  const Tensor y = torch::stable::new_empty(x, {job.batch, job.height, job.width, job.levels, job.outputs});
  const Result result{checked(bias, {job.outputs}), skip ? checked(*skip, y.sizes()) : nullptr, checked(y, y.sizes()),
                      relu};
  prefer_huge_pages(y);
  selected_layers().winograd(
      {job, checked(weights, {job.points, job.outputs / kPanel, job.taps * job.inputs, kPanel}), result});
  return y;
}

void winograd_gradient(Tensor x, Tensor upstream, Tensor sums, int64_t padding) {
  const Tiled job = tiled(x, upstream.size(4), sums.size(2) == x.size(4) ? 1 : 3, sums.size(1), padding);
  selected_layers().winograd_gradient(
      {job, checked(upstream, {job.batch, job.height, job.width, job.levels, job.outputs}),
       checked(sums, {sums.size(0), job.points, job.taps * job.inputs, job.outputs}), sums.size(0)});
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
  library.impl("thin_product", TORCH_BOX(&thin_product));
  library.impl("winograd", TORCH_BOX(&winograd));
  library.impl("winograd_gradient", TORCH_BOX(&winograd_gradient));
  library.impl("correlation", TORCH_BOX(&correlation));
}

}  // namespace depthcli::layers
