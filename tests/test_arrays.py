"""Every kind of array as a broadcast and as a message: it keeps its form, and costs its true bytes."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from toy import fit, model, roster

import rca_fab_bench as rfb

pytestmark = pytest.mark.filterwarnings("ignore:.*(beta state|quantize|invariant checks).*")

WRAPS = pytest.mark.parametrize("wrap", [lambda function: function, rfb.batched], ids=["plain", "batched"])
SIZES = (2, 2, 2, 2, 2, 6)
SHARES = torch.tensor(SIZES) / 16
# Each kind, from a dense [4, 6] matrix, and its bytes when that has two non-zeros, in different rows.
KINDS = {
    "bfloat16": (torch.Tensor.bfloat16, 48),
    "half": (torch.Tensor.half, 48),
    "double": (torch.Tensor.double, 192),
    "numpy half": (lambda m: m.half().numpy(), 48),
    "numpy reversed": (lambda m: m.flip(0).numpy()[::-1], 96),
    "coo": (torch.Tensor.to_sparse, 2 * (4 + 16)),
    "coo half": (lambda m: m.half().to_sparse(), 2 * (2 + 16)),
    "coo rows": (lambda m: m.to_sparse(1), 2 * (24 + 8)),
    "csr": (torch.Tensor.to_sparse_csr, 2 * (4 + 8) + 5 * 8),
    "csc": (torch.Tensor.to_sparse_csc, 2 * (4 + 8) + 7 * 8),
    "bsr": (lambda m: m.to_sparse_bsr((1, 2)), 2 * (8 + 8) + 5 * 8),
    "scipy csr": (lambda m: sparse.csr_array(m.numpy()), 2 * (4 + 4) + 5 * 4),
    "scipy matrix": (lambda m: sparse.csc_matrix(m.double().numpy()), 2 * (8 + 4) + 7 * 4),
    "scipy coo": (lambda m: sparse.coo_array(m.numpy()), 2 * (4 + 8)),
    "scipy lil": (lambda m: sparse.lil_array(m.numpy()), 2 * (4 + 8)),
    "scipy dok": (lambda m: sparse.dok_array(m.numpy()), 2 * (4 + 8)),
    "qint8": (lambda m: torch.quantize_per_tensor(m, 0.25, 0, torch.qint8), 24 + 8),
    "quint8": (lambda m: torch.quantize_per_tensor(m, 0.25, 100, torch.quint8), 24 + 8),
    "qint32": (lambda m: torch.quantize_per_tensor(m, 0.25, 0, torch.qint32), 96 + 8),
    "by channel": (
        lambda m: torch.quantize_per_channel(m, torch.full([4], 0.25), torch.zeros(4).long(), 0, torch.qint8),
        24 + 4 * 8,
    ),
}


def matrix(site):
    cells = torch.zeros(4, 6)
    cells[0, 0], cells[1 + site % 3, site] = site + 1, -2
    return cells


def dense(array):
    if isinstance(array, torch.Tensor):
        return array.dequantize() if array.is_quantized else array.to_dense().float()
    return torch.tensor(array.toarray() if sparse.issparse(array) else array.copy()).float()


def form(array):
    scheme = array.qscheme() if getattr(array, "is_quantized", False) else None
    return type(array), array.dtype, getattr(array, "layout", None), scheme


@WRAPS
@pytest.mark.parametrize("kind", KINDS)
def test_an_array_comes_back_in_the_form_sent_with_its_true_bytes(kind, wrap):
    convert, size = KINDS[kind]
    send = wrap(lambda client: convert(matrix(int(client.index))))
    echo = wrap(lambda client, array: array)
    run = fit(
        lambda fed: (fed.gather(send), fed.mean(send), fed.gather(echo, convert(matrix(0)))), roster(SIZES)
    )
    each, mean, echoes = run.models[0]
    assert {form(array) for array in (*each, mean, *echoes)} == {form(convert(matrix(0)))}
    expected = torch.stack([matrix(site) for site in range(6)])
    assert torch.equal(torch.stack(list(map(dense, each))), expected)
    assert torch.equal(dense(echoes[-1]), expected[0])
    rounding = 0.02 if getattr(mean, "is_quantized", False) else 0
    torch.testing.assert_close(dense(mean), torch.tensordot(SHARES, expected, 1), atol=rounding, rtol=0)
    costs = [(exchange.bytes_down, exchange.bytes_up) for exchange in run.ledger.exchanges]
    assert costs == [(0, 6 * size), (0, 6 * size), (6 * size, 6 * size)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_buffer_of_any_kind_crosses_once_and_unchanged(kind):
    convert, size = KINDS[kind]
    network = torch.nn.Linear(4, 3)
    network.table = convert(matrix(0))

    def train(client, network):
        return rfb.local_sgd(client, network, epochs=1)

    run = fit(lambda fed: fed.mean(train, fed.mean(train, network)))
    assert form(run.models[0].table) == form(network.table)
    assert torch.equal(dense(run.models[0].table), matrix(0))
    assert run.ledger.bytes == 6 * (size + 4 * 15 * 4)


@pytest.mark.parametrize("unit", ["client", "record"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_private_mean_of_any_kind_is_that_of_its_dense_form(kind, unit):
    def release(fed, convert):
        def send(holder):
            return convert(matrix(int(holder.y.sum()) % 6))

        return fed.private_mean(send, clip=3, noise_multiplier=0.5, unit=unit)

    found, expected = model(release, convert=KINDS[kind][0]), model(release, convert=lambda cells: cells)
    rounding = 0.02 if getattr(found, "is_quantized", False) else 1e-5
    torch.testing.assert_close(dense(found), expected, atol=rounding, rtol=0)


@given(
    st.lists(st.integers(1, 40), min_size=2, max_size=12),
    st.sampled_from([torch.int8, torch.int16, torch.int32, torch.int64]),
    st.floats(-1, 1),
)
def test_the_mean_of_equal_integers_is_that_integer(sizes, dtype, fraction):
    value = torch.tensor(int(fraction * min(torch.iinfo(dtype).max, 2**40)), dtype=dtype)
    assert model(lambda fed: fed.mean(lambda client: value), roster(sizes)).item() == value.item()


def test_the_mean_of_different_integers_is_not_rounded():
    counts = model(lambda fed: fed.mean(lambda client: np.array([client.index % 2])))
    np.testing.assert_allclose(counts, [0.5])
