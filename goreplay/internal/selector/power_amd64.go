package selector

import (
	"math"

	"golang.org/x/sys/cpu"
)

var useAVX2 = cpu.X86.HasAVX2 && cpu.X86.HasFMA

// The numbers of log and exp, in the order in which powersAVX2 uses them.
var powerConstants = [...]float64{
	math.Float64frombits(mantissaMask), math.Float64frombits(math.Float64bits(math.Sqrt2)&mantissaMask + 1),
	math.Float64frombits(1022), 1, 1 << 52, 1<<52 + 1022, 2,
	logOdd3, logOdd2, logOdd1, logOdd0, logEven2, logEven1, logEven0, 0.5, logLn2Low, logLn2High,
	math.Log2E, integersOnly, expLn2High, expLn2Low, 1.0 / 16,
	1.0 / 40320, 1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, math.Float64frombits(1023),
}

// powersBulk is powers for as many of the first bases as it returns. They must all be ordinary.
func powersBulk(bases []float64, exponent float64) int {
	n := len(bases) &^ 3
	if n == 0 || !useAVX2 {
		return 0
	}
	powersAVX2(&bases[0], n, exponent, &powerConstants[0])
	return n
}

//go:noescape
func powersAVX2(bases *float64, n int, exponent float64, constants *float64)
