package selector

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

// powersDigest hashes the powers of bases of every size, and of those at which a step changes course.
func powersDigest(raise func(base, exponent float64) float64, exponent float64) uint64 {
	bases := []float64{0, 1, math.Inf(1), math.MaxFloat64, math.SmallestNonzeroFloat64, 0x1p-1022, 0x1p-1023}
	for _, edge := range []float64{1, math.Sqrt2, math.Sqrt2 / 2, 8 * math.Sqrt2} {
		bases = append(bases, math.Nextafter(edge, 0), edge, math.Nextafter(edge, 99))
	}
	random := rand.NewPCG(1, 2)
	for range 20_000 {
		anySize := random.Uint64() % math.Float64bits(math.MaxFloat64)
		usual := math.Float64bits(0x1p-20) + random.Uint64()%(30<<52)
		bases = append(bases, math.Float64frombits(anySize), math.Float64frombits(usual))
	}
	var digest uint64
	for _, base := range bases {
		digest = (digest ^ math.Float64bits(raise(base, exponent))) * 1099511628211
		digest ^= digest >> 32
	}
	return digest
}

// The digests are those of the first release, on amd64 with a fused multiply-add. Never record them anew.
func TestPowersHaveTheBitsOfTheFirstRelease(t *testing.T) {
	for exponent, want := range map[float64]uint64{
		0:       0x031956fdf9d607fa,
		0.001:   0x1ef2c29a30cd69ab,
		0.4:     0xf365fc66a792729e,
		0.5:     0x2b11f86a5262c887,
		0.6:     0xd5ef3fb6b013011e,
		0.7:     0x138bfdf5d0806959,
		0.99999: 0x1e7bfcc8f729ec9b,
		1:       0x74448527685af364,
		1.25:    0x6b8e5cafcfa4c5be,
		1.5:     0xb6120442737e324b,
		1.75:    0x656495499e4100cd,
		2:       0xc6f5af6824603a86,
		3:       0xbb3f6c122ba3d485,
		7.3:     0x7d3d96cc0b7b8d72,
		1000.6:  0xf6ae16cc1970250e,
	} {
		if got := powersDigest(power, exponent); got != want {
			t.Errorf("the powers of %g have the digest %#x, not %#x", exponent, got, want)
		}
	}
}

var lastPower float64

func BenchmarkPower(b *testing.B) {
	bases, random := make([]float64, 1<<12), rand.New(rand.NewPCG(1, 2))
	for i := range bases {
		bases[i] = random.ExpFloat64()
	}
	for i := 0; b.Loop(); i++ {
		lastPower = power(bases[i%len(bases)], 0.6)
	}
}

func TestPowersHaveTheBitsOfPower(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for round := range 3000 {
		exponent, bases := random.Float64(), make([]float64, random.IntN(70))
		for i := range bases {
			bases[i] = math.Ldexp(1+random.Float64(), random.IntN(1+round%990)*(1-2*random.IntN(2)))
		}
		if len(bases) > 0 && round%3 == 0 {
			bases[0] = []float64{0, 1, math.Sqrt2, 5e-324, math.MaxFloat64}[round%5]
		}
		if round%7 == 0 {
			exponent = []float64{0, 0.5, 1, 2.25}[round%4]
		}
		got := slices.Clone(bases)
		powers(got, exponent)
		for i, base := range bases {
			if want := power(base, exponent); got[i] != want {
				t.Fatalf("%g to the %g gave %b, not %b", base, exponent, got[i], want)
			}
		}
	}
}
