package selector

import "math"

// This file raises to a power with the same bits on every processor, so that a seed or a checkpoint
// gives the same batches everywhere. Go's math.Exp and math.Log do not: their last bits differ
// between amd64 and arm64, and between amd64 with and without a fused multiply-add.
//
// Stored checkpoints and seeds were made on amd64 with that instruction, so the steps below round
// exactly where Go 1.26 does there. math.FMA rounds once on every processor. Any other product that
// is added to something goes through rounded, or the compiler could fuse the two.

const (
	mantissaMask = 1<<52 - 1
	integersOnly = 3 << 51 // a sum of this size has no bits left for a fraction

	logLn2High, logLn2Low = 6.93147180369123816490e-01, 1.90821492927058770002e-10
	expLn2High, expLn2Low = 0.69314718055966295651160180568695068359375, 0.28235290563031577122588448175013436025525412068e-12

	logOdd0, logOdd1             = 6.666666666666735130e-01, 2.857142874366239149e-01
	logOdd2, logOdd3             = 1.818357216161805012e-01, 1.479819860511658591e-01
	logEven0, logEven1, logEven2 = 3.999999999940941908e-01, 2.222219843214978396e-01, 1.531383769920937332e-01
)

// powers replaces each base by its power.
func powers(bases []float64, exponent float64) {
	ordinary := exponent > 0 && exponent < 1 && exponent != 0.5
	for _, base := range bases {
		ordinary = ordinary && base > 1e-300 && base < 1e300
	}
	if ordinary {
		bases = bases[powersBulk(bases, exponent):]
	}
	for i, base := range bases {
		bases[i] = power(base, exponent)
	}
}

// power is base to the exponent. Neither may be negative.
func power(base, exponent float64) float64 {
	if !(base > 0 && base <= math.MaxFloat64) || exponent == 0.5 {
		return math.Pow(base, exponent) // 0, 1, infinity or a square root
	}
	if exponent > 0 && exponent < 1 {
		return exp(rounded(exponent * log(base)))
	}
	whole, fraction := math.Modf(exponent)
	if !(fraction > 0) {
		return math.Pow(base, exponent) // for a whole exponent it only multiplies
	}
	if fraction > 0.5 {
		whole, fraction = whole+1, fraction-1
	}
	// Square and multiply. The powers of two are kept apart, so that no step overflows.
	result, resultTwos := exp(rounded(fraction*log(base))), 0
	square, squareTwos := math.Frexp(base)
	for bits := uint64(whole); bits > 0; bits /= 2 {
		if bits%2 == 1 {
			result, resultTwos = result*square, resultTwos+squareTwos
		}
		next, twos := math.Frexp(square * square)
		square, squareTwos = next, 2*squareTwos+twos
	}
	return math.Ldexp(result, resultTwos)
}

func rounded(product float64) float64 { return float64(product) }

// log is the natural logarithm of a positive, finite x, by the polynomial of FreeBSD's libm. It
// takes a subnormal x for one between 2^-1023 and 2^-1022, as Go does on amd64.
func log(x float64) float64 {
	// Write x as (1+f) * 2^twos, with 1+f between sqrt(1/2) and sqrt(2). For a priority a branch
	// would be hard to predict, so the sign of a difference says whether to double the mantissa.
	bits := math.Float64bits(x)
	mantissa := bits & mantissaMask
	doubled := (mantissa - math.Float64bits(math.Sqrt2)&mantissaMask - 1) >> 63
	f := math.Float64frombits(mantissa|(1022+doubled)<<52) - 1
	twos := float64(int64(bits>>52-doubled) - 1022)

	s := f / (2 + f)
	s2 := s * s
	s4 := s2 * s2
	odd := logOdd2 + rounded(s4*logOdd3)
	odd = logOdd1 + rounded(s4*odd)
	odd = logOdd0 + rounded(s4*odd)
	even := logEven1 + rounded(s4*logEven2)
	even = logEven0 + rounded(s4*even)
	series := rounded(s2*odd) + rounded(s4*even)

	halfSquare := rounded(0.5 * f * f)
	small := rounded(s*(halfSquare+series)) + rounded(twos*logLn2Low)
	return rounded(twos*logLn2High) - (halfSquare - small - f)
}

// exp is e to the x, for x between -710 and 710, by the method of Shibata (2010): a Taylor series
// for a sixteenth of what remains after whole powers of two, which is then squared four times.
func exp(x float64) float64 {
	twos := rounded(x*math.Log2E) + integersOnly - integersOnly
	r := math.FMA(-twos, expLn2Low, math.FMA(-twos, expLn2High, x)) / 16

	series := math.FMA(r, 1.0/40320, 1.0/5040)
	series = math.FMA(r, series, 1.0/720)
	series = math.FMA(r, series, 1.0/120)
	series = math.FMA(r, series, 1.0/24)
	series = math.FMA(r, series, 1.0/6)
	series = math.FMA(r, series, 1.0/2)
	series = math.FMA(r, series, 1)

	// Keeping e^r - 1 loses fewer bits than keeping e^r. Its square is then m * (m + 2), less one.
	m := rounded(r * series)
	m = rounded(m * (m + 2))
	m = rounded(m * (m + 2))
	m = rounded(m * (m + 2))
	result := math.FMA(m, m+2, 1)
	if twos < -1022 {
		return math.Ldexp(result, int(twos))
	}
	return result * math.Float64frombits(uint64(int64(twos)+1023)<<52)
}
