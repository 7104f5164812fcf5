// Package abi is all that Python must know of the engine before it calls it: limits, the order of
// a row's parts and of each call's spans, and the numbers of options.
//
// Python checks arguments against these before the Go runtime is loaded, so they reach it as generated
// modules. A test fails when one is out of date, and `go generate ./...` writes them again.
package abi

//go:generate go test . -update

import (
	"fmt"
	"strings"

	"goreplay/goreplay/internal/compat"
	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/records"
	"goreplay/goreplay/internal/replay"
	"goreplay/goreplay/internal/ring"
	"goreplay/goreplay/internal/store"
	"goreplay/goreplay/internal/wire"
	"goreplay/goreplay/internal/wiring"
)

// The spans of the facade's Add. After them come the step's values, in the order of a row's fields.
const (
	AddMistakes = iota
	AddTerminated
	AddTruncated
	AddError
	AddValues
)

// The spans of AddMany, likewise.
const (
	ManyIDs = iota
	ManyWhere
	ManyStreams
	ManyTerminated
	ManyTruncated
	ManyErrors
	ManyValues
)

// The spans of Read, and then the leaves of replay.Batch.
const (
	ReadWanted = iota
	ReadWeights
	ReadIDs
	ReadReward
	ReadDiscount
	ReadTerminated
	ReadTruncated
	ReadValid
	ReadIsFirst
	ReadLeaves
)

// The figures that the facade's Masses writes.
const (
	MassTotal = iota
	MassSmallest
	MassLargest
	MassBeforeLast
	MassPositive
	MassSize
	Masses
)

func parts(end replay.Part) (names []string) {
	for part := range end {
		names = append(names, part.String())
	}
	return names
}

type module struct{ text strings.Builder }

func (m *module) number(name string, value int) { fmt.Fprintf(&m.text, "%s = %d\n", name, value) }

func (m *module) names(name string, values ...[]string) {
	fmt.Fprintf(&m.text, "%s = (\n", name)
	for _, list := range values {
		for _, value := range list {
			fmt.Fprintf(&m.text, "    %q,\n", value)
		}
	}
	m.text.WriteString(")\n")
}

// Python returns the text of each generated module, by its path in the package. The checks of
// arguments lie below _native, so their limits have a module apart.
func Python() map[string]string {
	const heading = `"""Generated from goreplay/internal/abi, which explains each, by ` + "`go generate ./...`" + `."""` + "\n\n"
	var m, limits module
	limits.number("MAX_CAPACITY", ring.MaxCapacity)
	limits.number("MAX_STREAMS", replay.MaxStreams)
	m.number("MAX_LIST_LENGTH", records.MaxLength)
	m.number("MAX_POOLS", records.MaxPools)
	m.number("MAX_VALUE_SIZE", store.MaxValueSize)
	m.number("NO_LIMIT", records.NoLimit)
	m.number("MISTAKE_BREAKS", int(wiring.Breaks))
	m.number("MISTAKE_FINAL_STARTS", int(wiring.FinalStarts))
	m.number("MISTAKE_IN_PLACE", int(wiring.InPlace))
	m.number("MISTAKE_UNMOVED", int(wiring.Unmoved))
	m.number("MISTAKE_REFUSED", int(wiring.Refused))
	m.number("LONG_RUN", wiring.LongRun)
	m.number("HEAR_AND_ADD", int(replay.HearAndAdd))
	m.number("ONLY_HEAR", int(replay.OnlyHear))
	m.number("ADD_ANYWAY", int(replay.AddAnyway))
	m.number("MANY_DRAWS", wiring.ManyDraws)
	m.number("ONLY_ADD", int(replay.OnlyAdd))
	m.number("NO_STREAM", replay.NoStream)
	m.number("NOT_GIVEN", replay.NotGiven)
	m.number("NO_AGENT", replay.NoAgent)
	m.number("FLAG_TERMINATED", replay.FlagTerminated)
	m.number("FLAG_TRUNCATED", replay.FlagTruncated)
	m.number("FLAG_FIRST", replay.FlagFirst)
	m.number("FLAG_REMOVED", replay.FlagRemoved)
	m.number("SEARCH_REJECT", int(compat.Reject))
	m.number("SEARCH_WALK_BACK", int(compat.WalkBack))
	m.number("SEARCH_CONSECUTIVE", int(compat.Consecutive))
	m.number("SEGMENTS_UNIFORMLY", int(compat.Uniformly))
	m.number("SEGMENTS_WITHOUT_LAST_SLOT", int(compat.WithoutLastSlot))
	m.number("MIN_INDEXED_SIZE", frames.MinIndexedSize)
	m.number("LEDGER_HEAD", store.LedgerHead)
	m.number("LEDGER_WORDS", store.LedgerWords)
	m.number("COPY_NOW", int(store.Now))
	m.number("COPY_SOON", int(store.Soon))
	m.number("COPY_AHEAD", int(store.Ahead))
	m.number("WIRE_BYTES_A_FRAME", wire.LengthSize)
	m.names("ROW_PARTS", parts(replay.Parts))
	m.names("ADD_SPANS", []string{
		AddMistakes: "mistakes", AddTerminated: "terminated", AddTruncated: "truncated", AddError: "error",
	}, parts(replay.Link))
	m.names("ADD_MANY_SPANS", []string{
		ManyIDs: "ids", ManyWhere: "where", ManyStreams: "streams", ManyTerminated: "terminated",
		ManyTruncated: "truncated", ManyErrors: "error",
	}, parts(replay.Link))
	m.names("READ_SPANS", []string{
		ReadWanted: "wanted", ReadWeights: "weights", ReadIDs: "ids", ReadReward: "reward", ReadDiscount: "discount",
		ReadTerminated: "terminated", ReadTruncated: "truncated", ReadValid: "valid", ReadIsFirst: "is_first",
	}, parts(replay.Reward))
	m.names("STRATEGIES", []string{replay.Future: "future", replay.Final: "final", replay.Episode: "episode"})
	m.names("MASS_FIGURES", []string{
		MassTotal: "total", MassSmallest: "smallest", MassLargest: "largest", MassBeforeLast: "before_last",
		MassPositive: "positive", MassSize: "size",
	})
	m.text.WriteString("LINK_COLUMNS = (\n")
	for _, column := range replay.LinkColumns {
		fmt.Fprintf(&m.text, "    (%q, %q),\n", column.Name, column.DType)
	}
	m.text.WriteString(")\n")
	return map[string]string{"_native/constants.py": heading + m.text.String(), "_base/limits.py": heading + limits.text.String()}
}
