package checkpoint

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"io"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/safetensors"
	"goreplay/goreplay/internal/selector"
	"goreplay/goreplay/internal/store"
)

type loader struct {
	Job
	content
	Subject
	reader *safetensors.Reader
	parts  []part
	groups map[string]*frameReader
	chain  chainReader
}

// Load plans the filling of a new subject. Unless the job completes, that must be thrown away.
func Load(reader *safetensors.Reader, subject Subject) (*Job, error) {
	l := &loader{Job: Job{file: reader}, Subject: subject, reader: reader, groups: map[string]*frameReader{}}
	if err := json.Unmarshal([]byte(reader.Metadata[contentKey]), &l.content); err != nil {
		return nil, safetensors.Damaged("its content cannot be read: %v", err)
	}
	plans := []func() error{l.loadRecords}
	if l.Store != nil {
		plans = []func() error{l.checkStore, l.loadFrames, l.openChain, l.loadRows, l.loadApart, l.loadStreams, l.loadMarks, l.loadRecords}
	}
	for _, plan := range plans {
		if err := plan(); err != nil {
			return nil, err
		}
	}
	l.thenOnce(l.finish)
	return &l.Job, nil
}

func (l *loader) checkStore() error {
	s := l.Store
	if s.Added > 0 {
		return fault.Value("only a new buffer can be loaded into")
	}
	if l.parts = partsOf(s, l.Columns); l.parts == nil || (l.Replay == nil) != (l.Buffer == nil) {
		return safetensors.Damaged("its columns do not fit its settings")
	}
	if l.Enlarged && l.Cursor.Size >= 0 {
		l.Cursor.Head = l.Cursor.Size % s.Capacity // the rows were saved oldest first
	}
	// Only a bare store can be rewound, and then it has no priorities to draw the leftovers by.
	if !l.Cursor.Fits(s.Capacity) || l.Cursor.Written > l.Cursor.Size && (l.Buffer != nil || s.Priorities != nil) {
		return safetensors.Damaged("%s does not fit a capacity of %d", l.Cursor.InWords(), s.Capacity)
	}
	return nil
}

func (l *loader) loadFrames() error {
	for _, p := range l.parts {
		if p.pool == nil {
			continue
		}
		if l.groups[p.Group] == nil {
			l.groups[p.Group] = &frameReader{pool: p.pool}
			if err := l.groups[p.Group].plan(l, p.Group); err != nil {
				return err
			}
		}
		if field := l.Store.Field(p.Field); l.groups[p.Group].pool != p.pool || p.Interleaved != field.Interleaved || p.Groups != field.Groups {
			return safetensors.Damaged("the frames of %.80q have another shape", p.Name)
		}
	}
	return nil
}

// rowReader returns a function that fills the store's draft from the next row of some parts.
func (l *loader) rowReader(prefix string, parts []part, rows int64) (func() (store.Row, error), error) {
	tensors, groups := make([]*bufio.Reader, len(parts)), make([]*frameReader, len(parts))
	for i, p := range parts {
		var err error
		if p.chained {
			p.width = numberSize
		}
		if tensors[i], err = l.reader.Open(prefix+p.Name, rows, p.width); err != nil {
			return nil, err
		}
		if p.pool != nil {
			groups[i] = l.groups[p.Group]
		}
	}
	return func() (store.Row, error) {
		draft := l.Store.Draft()
		for i, tensor := range tensors {
			cell := l.chain.numberOf(&parts[i])
			if !parts[i].chained {
				cell = parts[i].of(l.Store, draft)
			}
			_, err := io.ReadFull(tensor, cell)
			for refs := region.SliceOf[frames.Ref](cell); groups[i] != nil && len(refs) > 0 && err == nil; refs = refs[1:] {
				refs[0], err = groups[i].take(int64(refs[0]))
			}
			if err != nil {
				return nil, err
			}
		}
		return draft, nil
	}, nil
}

// scalarReader returns a function that reads the next entry of a vector.
func scalarReader[T any](l *loader, name string, count int64) (func() (T, error), error) {
	value := make([]T, 1)
	tensor, err := l.reader.Open(name, count, len(region.BytesOf(value)))
	return func() (T, error) {
		_, err := io.ReadFull(tensor, region.BytesOf(value))
		return value[0], err
	}, err
}

func (l *loader) loadRows() error {
	s := l.Store
	readRow, err := l.rowReader("", l.parts, l.Cursor.Written)
	readPriority := func() (float64, error) { return 0, nil }
	if s.Priorities != nil && err == nil {
		readPriority, err = scalarReader[float64](l, prioritiesName, l.Cursor.Written)
	}
	l.thenOnce(func() error { return s.Prepare(int(l.Cursor.Written)) })
	if l.Cursor.Size == s.Capacity {
		s.Head = l.Cursor.Head // a draw names a slot, so each row goes back to its own
	}
	l.then(l.Cursor.Written, func(i int64) error {
		draft, rowErr := readRow()
		priority, err := readPriority()
		if err := errors.Join(rowErr, err); err != nil {
			return err
		}
		if err := l.importRow(draft, i); err != nil {
			return err
		}
		if err := selector.Check(priority); err != nil {
			return safetensors.Damaged("%v", err)
		}
		s.Push(priority)
		l.Region.Commit()
		return nil
	})
	l.thenOnce(func() error { return asDamage(s.Seek(l.Cursor)) })
	return err
}

func (l *loader) loadStreams() error {
	if l.Buffer == nil {
		return nil
	}
	count := int64(l.Replay.Streams)
	readKey, keyErr := scalarReader[int64](l, streamKeysName, count)
	readLast, lastErr := scalarReader[int64](l, streamLastsName, count)
	readOpen, openErr := scalarReader[byte](l, streamOpenName, count)
	readTail, tailErr := l.rowReader(tailPrefix, tailParts(l.parts, l.Buffer), count)
	l.then(count, func(int64) error {
		key, keyErr := readKey()
		last, lastErr := readLast()
		open, openErr := readOpen()
		tail, tailErr := readTail()
		if err := errors.Join(keyErr, lastErr, openErr, tailErr); err != nil {
			return err
		}
		if err := cmp.Or(l.chain.expectApart(), l.chain.read(tail)); err != nil {
			return err
		}
		defer l.Region.Commit()
		return asDamage(l.Buffer.RestoreStream(key, last, open != 0, tail))
	})
	l.thenOnce(func() error { return asDamage(l.Buffer.Restore(*l.Replay)) })
	return errors.Join(keyErr, lastErr, openErr, tailErr)
}

func asDamage(err error) error {
	if errors.Is(err, fault.ErrValue) || errors.Is(err, fault.ErrIndex) {
		return safetensors.Damaged("%v", err)
	}
	return err
}

func (l *loader) finish() error {
	if err := l.reader.Finish(); err != nil {
		return err
	}
	for name, group := range l.groups {
		if group.unused > 0 {
			return safetensors.Damaged("no step uses %d of the frames in %.80q", group.unused, name)
		}
	}
	return nil
}
