// Ordinary LibTorch code gives the CPU's results on every vendor, with no
// warning.
#include <sstream>

#include "torch/headeronly/version.h"
#include "torch/nn.h"
#include "torch/optim.h"
#include "torch/serialize.h"

#include "accel/testing/sim.h"

namespace {

namespace nn = torch::nn;
using torch::Tensor;

class Models : public ::testing::Test, c10::WarningHandler {
 protected:
  void process(const c10::Warning& warning) override {
    ADD_FAILURE() << "warning: " << warning.msg();
  }

  // Runs `program` on both, from the same seed, and compares what it returns.
  void ExpectSame(
      const std::function<std::vector<Tensor>(c10::Device)>& program) {
    at::manual_seed(1);
    const std::vector<Tensor> expected = program(c10::kCPU);
    at::manual_seed(1);
    const std::vector<Tensor> found = program(device_);
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_EQ(found[i].device(), device_);
      EXPECT_TRUE(found[i].cpu().allclose(expected[i], 1e-3, 1e-4))
          << "result " << i;
    }
  }

  template <typename Optimizer, typename Make, typename Forward>
  void ExpectSameTraining(Make make, Forward forward) {
    ExpectSame([&](c10::Device device) {
      auto model = make();
      model->to(device);
      Optimizer optimizer(model->parameters(), 1e-3);
      std::vector<Tensor> results;
      for (int step = 0; step < 3; ++step) {
        optimizer.zero_grad();
        const Tensor output = forward(model, device);
        results.push_back(
            torch::mse_loss(output, torch::randn(output.sizes()).to(device)));
        results.back().backward();
        for (const Tensor& parameter : model->parameters())
          results.push_back(parameter.grad().clone());
        optimizer.step();
      }
      for (const Tensor& buffer : model->buffers()) results.push_back(buffer);
      return results;
    });
  }

  bool IsOldMps() const {
    return device_.is_mps() && TORCH_VERSION_MINOR <= 11;
  }

  accel::sim::ScopedMachine machine_;
  const c10::Device device_ =
      machine_.torch_device(machine_.profile().max_devices > 1 ? 1 : 0);
  c10::WarningUtils::WarningHandlerGuard warnings_{this};
};

auto Feed(const std::vector<int64_t>& sizes) {
  return [sizes](auto& model, c10::Device device) {
    return model->forward(torch::randn(sizes).to(device));
  };
}

TEST_F(Models, Perceptron) {
  const auto make = [] {
    return nn::Sequential(nn::Linear(8, 16), nn::GELU(),
                          nn::LayerNorm(nn::LayerNormOptions({16})),
                          nn::Linear(16, 2));
  };
  ExpectSameTraining<torch::optim::SGD>(make, Feed({4, 8}));
  ExpectSameTraining<torch::optim::Adam>(make, Feed({4, 8}));
  ExpectSameTraining<torch::optim::AdamW>(make, Feed({4, 8}));
  ExpectSameTraining<torch::optim::RMSprop>(make, Feed({4, 8}));
  ExpectSameTraining<torch::optim::Adagrad>(make, Feed({4, 8}));
}

TEST_F(Models, Convolutional) {
  if (IsOldMps()) GTEST_SKIP() << "group norm's gradient is written in Python";
  ExpectSameTraining<torch::optim::SGD>(
      [] {
        return nn::Sequential(nn::Conv2d(3, 4, 3), nn::BatchNorm2d(4),
                              nn::ReLU(), nn::MaxPool2d(2),
                              nn::ConvTranspose2d(4, 4, 2), nn::GroupNorm(2, 4),
                              nn::Conv2d(nn::Conv2dOptions(4, 4, 2).groups(4)),
                              nn::AdaptiveAvgPool2d(2));
      },
      Feed({2, 3, 10, 10}));
}

TEST_F(Models, Recurrent) {
  const auto run = [](auto& model, c10::Device device) {
    return std::get<0>(model->forward(torch::randn({5, 2, 4}).to(device)));
  };
  ExpectSameTraining<torch::optim::SGD>(
      [] {
        return nn::LSTM(
            nn::LSTMOptions(4, 6).num_layers(2).bidirectional(true));
      },
      run);
  ExpectSameTraining<torch::optim::SGD>([] { return nn::GRU(4, 6); }, run);
  ExpectSameTraining<torch::optim::SGD>(
      [] { return nn::GRU(nn::GRUOptions(4, 6).bias(false)); }, run);
  ExpectSameTraining<torch::optim::SGD>([] { return nn::RNN(4, 6); }, run);
}

TEST_F(Models, Transformer) {
  ExpectSameTraining<torch::optim::SGD>(
      [] {
        return nn::TransformerEncoderLayer(
            nn::TransformerEncoderLayerOptions(8, 2)
                .dim_feedforward(16)
                .dropout(0));
      },
      Feed({5, 2, 8}));
  ExpectSame([](c10::Device device) {
    const Tensor x = torch::randn({2, 2, 5, 8}).to(device).requires_grad_();
    const Tensor attended =
        torch::scaled_dot_product_attention(x, x, x, {}, 0, /*is_causal=*/true);
    attended.square().sum().backward();
    return std::vector{attended, x.grad()};
  });
}

TEST_F(Models, Embedding) {
  const auto look_up = [](auto& model, c10::Device device) {
    return model->forward(torch::randint(10, {3, 4}, torch::kLong).to(device));
  };
  ExpectSameTraining<torch::optim::Adam>([] { return nn::Embedding(10, 4); },
                                         look_up);
  ExpectSameTraining<torch::optim::Adam>([] { return nn::EmbeddingBag(10, 4); },
                                         look_up);
}

TEST_F(Models, IndexingAndViews) {
  ExpectSame([](c10::Device device) {
    using torch::indexing::Slice;
    Tensor x = torch::randn({6, 4}).to(device);
    x.t().select(0, 1).mul_(3);
    x.view({-1}).unfold(0, 2, 5).add_(1);
    x.index_put_({Slice(1, 3), torch::tensor({0, 3})}, 7);
    x.index_put_({x < 0}, 0);
    Tensor grown = x.clone().resize_({7, 4});
    grown[6] = 1;
    Tensor out = torch::empty({0}, device);
    torch::cat_out(out, {x, x});
    return std::vector{x,
                       x.index({x > 1}),
                       x.index({torch::tensor({4, 0}).to(device)}),
                       grown,
                       out,
                       std::get<0>(x.sort(0))};
  });
}

TEST_F(Models, LinearAlgebra) {
  if (IsOldMps()) GTEST_SKIP() << "it has no eigh or qr";
  ExpectSame([](c10::Device device) {
    const Tensor a = torch::randn({5, 5}).to(device);
    const Tensor definite = a.mm(a.t()) + torch::eye(5, device);
    return std::vector{
        torch::linalg_solve(definite, a), torch::linalg_cholesky(definite),
        torch::linalg_inv(definite),      torch::linalg_svdvals(a),
        torch::linalg_eigvalsh(definite), std::get<1>(torch::linalg_qr(a)),
        torch::linalg_det(definite),      torch::fft_rfft(a).abs()};
  });
}

TEST_F(Models, SaveAndLoad) {
  ExpectSame([](c10::Device device) {
    nn::Linear saved(3, 2), loaded(3, 2);
    saved->to(device);
    loaded->to(device);
    std::stringstream file;
    torch::save(saved, file);
    torch::load(loaded, file);
    EXPECT_TRUE(loaded->weight.equal(saved->weight));
    return loaded->parameters();
  });
}

}  // namespace
