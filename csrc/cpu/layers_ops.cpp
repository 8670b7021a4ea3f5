// The dispatcher ops of layers.h. Their schemas are in depthcli/ops/registration.py.
#include <algorithm>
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
  bool operator==(const Tables& other) const { return std::equal(tables_, tables_ + 3, other.tables_); }

 private:
  Offsets offsets(int level) const { return {tables_[level].data(), int64_t(tables_[level].size())}; }
  std::vector<int64_t> tables_[4] = {{0}, {0}, {0}, {}};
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

Tiled tiled(const Tensor& x, int64_t outputs, int64_t taps, int64_t points, int64_t padding) {
  STD_TORCH_CHECK(points == 36 || points == 64, "depthcli: a tile has 36 or 64 points");
  STD_TORCH_CHECK(x.dim() == 5 && x.numel() > 0 && x.size(3) * x.size(4) % kPanel == 0 && outputs % kPanel == 0,
                  "depthcli: a pixel needs a multiple of ", kPanel, " numbers");
  const int64_t growth = 2 * padding - (points == 36 ? 2 : 4), height = x.size(1) + growth, width = x.size(2) + growth;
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
  selected_layers().winograd_gradient({job, checked(upstream, {job.batch, job.height, job.width, job.levels, job.outputs}),
                                       checked(sums, {sums.size(0), job.points, job.taps * job.inputs, job.outputs}),
                                       sums.size(0)});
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
  library.impl("winograd_gradient", TORCH_BOX(&winograd_gradient));
  library.impl("correlation", TORCH_BOX(&correlation));
}

}  // namespace depthcli::layers
