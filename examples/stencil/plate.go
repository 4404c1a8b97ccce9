package main

import (
	"bytes"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"math"
	"os"
	"slices"
)

// A block is a rectangle of the plate. Its cells are stored by rows, inside a
// halo one cell wide. At the plate's edge the halo stays at zero degrees.
type block struct{ top, left, height, width int }

func (b block) stride() int { return b.width + 2 }
func (b block) len() int    { return (b.height + 2) * b.stride() }

// at is the index of a cell. The halo begins at row and column -1.
func (b block) at(row, col int) int { return (row+1)*b.stride() + col + 1 }

// heat sets the first temperatures: a hot ring on a rough, warm ground, so that
// a wrong halo anywhere changes the result.
func (b block) heat(cells []float64, size int) {
	for row := range b.height {
		for col := range b.width {
			y, x := b.top+row, b.left+col
			t := 1 + (7*y+13*x)%31
			if r := (2*y-size)*(2*y-size) + (2*x-size)*(2*x-size); r > size*size/6 && r < size*size/3 {
				t += 100 * (size + x) / size
			}
			cells[b.at(row, col)] = float64(t)
		}
	}
}

// step computes the next temperatures, for the serial run and the parallel one.
func (b block) step(next, cells []float64) {
	for row := range b.height {
		for i, s := b.at(row, 0), b.stride(); i < b.at(row, b.width); i++ {
			// A mean has no product that a compiler could fuse with a sum.
			next[i] = (cells[i] + cells[i-1] + cells[i+1] + cells[i-s] + cells[i+s]) * 0.2
		}
	}
}

// serial solves the problem as one block, and returns the plate without a halo.
func serial(size, steps int) []float64 {
	b := block{height: size, width: size}
	cells, next := make([]float64, b.len()), make([]float64, b.len())
	b.heat(cells, size)
	for range steps {
		b.step(next, cells)
		cells, next = next, cells
	}
	plate := next[:0]
	for row := range size {
		plate = append(plate, cells[b.at(row, 0):][:size]...)
	}
	return plate
}

func check(got, want []float64, size int) error {
	for i := range want {
		if math.Float64bits(got[i]) != math.Float64bits(want[i]) {
			return fmt.Errorf("row %d, column %d is %v, but %v in a serial run", i/size, i%size, got[i], want[i])
		}
	}
	return nil
}

// writePNG draws the plate from black through red and yellow to white.
func writePNG(path string, plate []float64, size int) error {
	picture, hottest := image.NewRGBA(image.Rect(0, 0, size, size)), slices.Max(plate)
	for i, t := range plate {
		glow := func(from float64) uint8 { return uint8(255 * min(max(3*t/hottest-from, 0), 1)) }
		picture.SetRGBA(i%size, i/size, color.RGBA{glow(0), glow(1), glow(2), 255})
	}
	var file bytes.Buffer
	if err := png.Encode(&file, picture); err != nil {
		return err
	}
	return os.WriteFile(path, file.Bytes(), 0o666)
}
