package wire

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestAMessageGivesBackItsRowsInOtherPlaces(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, frameSize := range []int{8, 13, 257, 7056, 200_001} {
		for _, changes := range []int{0, 1, 20, frameSize} {
			rowSize := 3 * frameSize
			blank := func() Pairs { return Pairs{make([]byte, 3*rowSize), make([]byte, 3*rowSize), rowSize, frameSize} }
			sent, got, screen := blank(), blank(), make([]byte, frameSize)
			rows, places := []int64{0, 1, 2}, []int64{2, 0, 1}
			for frame := range sent.each(rows) {
				for range changes {
					screen[random.IntN(frameSize)] = byte(random.Uint32())
				}
				copy(frame, screen)
			}
			message := make([]byte, 18*(frameSize+LengthSize))
			length, err := sent.Encode(rows, message)
			if err != nil {
				t.Fatal(err)
			}
			if frameSize >= 7056 && changes <= 20 && length > 2*frameSize {
				t.Errorf("%d changes to frames of %d bytes took %d", changes, frameSize, length)
			}
			if got.Decode(places, message[:length-1]) == nil || got.Decode(places[:2], message[:length]) == nil {
				t.Error("a message of the wrong length was taken")
			}
			if err := got.Decode(places, message[:length]); err != nil {
				t.Fatal(err)
			}
			for row, place := range places {
				same := func(a, b []byte) bool {
					return bytes.Equal(a[row*rowSize:][:rowSize], b[int(place)*rowSize:][:rowSize])
				}
				if !same(sent.Obs, got.Obs) || !same(sent.Next, got.Next) {
					t.Fatalf("row %d differs, with %d changes to frames of %d bytes", row, changes, frameSize)
				}
			}
		}
	}
}
