//! Where a tensor's elements lie in its storage.

use std::ops::Range;

/// A shape with signed strides and an offset, all in elements. A broadcast has stride 0.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// The size of each dimension.
    pub shape: Vec<usize>,
    /// The distance between neighbours along each dimension.
    pub strides: Vec<isize>,
    /// The position of the first element.
    pub offset: usize,
}

impl Layout {
    /// Row-major order with no gaps.
    pub fn dense(shape: &[usize]) -> Self {
        let mut strides = vec![1; shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis] * shape[axis] as isize;
        }
        Self { shape: shape.to_vec(), strides, offset: 0 }
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether the elements follow each other in row-major order, from any offset.
    pub fn is_dense(&self) -> bool {
        let mut expected = 1;
        self.elements() == 0
            || self.axes().rev().filter(|&(size, _)| size != 1).all(|(size, stride)| {
                let follows = stride == expected;
                expected *= size as isize;
                follows
            })
    }

    /// The size and stride of each dimension.
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// The least range of positions that holds every element.
    pub fn span(&self) -> Range<usize> {
        if self.elements() == 0 {
            return 0..0;
        }
        let reaches = || self.axes().map(|(size, stride)| (size as isize - 1) * stride);
        let below: isize = reaches().filter(|&reach| reach < 0).sum();
        let above: isize = reaches().filter(|&reach| reach > 0).sum();
        self.offset.wrapping_add_signed(below)..self.offset.wrapping_add_signed(above) + 1
    }

    /// The position of the element at `index`.
    pub fn position(&self, index: &[usize]) -> usize {
        let steps = index.iter().zip(&self.strides).map(|(&at, stride)| at as isize * stride);
        self.offset.wrapping_add_signed(steps.sum())
    }

    /// The position of every element, in row-major order.
    pub fn positions(&self) -> impl Iterator<Item = usize> + use<> {
        let [Self { shape, strides, mut offset }] = Self::coalesce([self]);
        let mut index = vec![0; shape.len()];
        (0..self.elements()).map(move |_| {
            let position = offset;
            for axis in (0..shape.len()).rev() {
                index[axis] += 1;
                offset = offset.wrapping_add_signed(strides[axis]);
                if index[axis] < shape[axis] {
                    break;
                }
                index[axis] = 0;
                offset = offset.wrapping_add_signed(-strides[axis] * shape[axis] as isize);
            }
            position
        })
    }

    /// The dimensions from the longest stride to the shortest. Those of size 1 keep their places.
    pub fn order_by_stride(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.shape.len()).collect();
        let places: Vec<usize> =
            order.iter().copied().filter(|&axis| self.shape[axis] != 1).collect();
        let mut sorted = places.clone();
        sorted.sort_by_key(|&axis| std::cmp::Reverse(self.strides[axis].abs()));
        places.into_iter().zip(sorted).for_each(|(place, axis)| order[place] = axis);
        order
    }

    /// Dimension `i` of the result is dimension `order[i]` of this.
    #[must_use]
    pub fn transposed(&self, order: &[usize]) -> Self {
        let shape = order.iter().map(|&axis| self.shape[axis]).collect();
        let strides = order.iter().map(|&axis| self.strides[axis]).collect();
        Self { shape, strides, offset: self.offset }
    }

    /// `shape` elements from `starts`, `steps` apart along each dimension.
    #[must_use]
    pub fn sliced(&self, starts: &[usize], steps: &[isize], shape: &[usize]) -> Self {
        let strides = self.strides.iter().zip(steps).map(|(stride, step)| stride * step).collect();
        Self { shape: shape.to_vec(), strides, offset: self.position(starts) }
    }

    /// Only `range` of one dimension.
    #[must_use]
    pub fn narrowed(&self, axis: usize, range: Range<usize>) -> Self {
        let mut layout = self.clone();
        layout.shape[axis] = range.len();
        layout.offset = self.offset.wrapping_add_signed(range.start as isize * self.strides[axis]);
        layout
    }

    /// Repeats along new leading dimensions, and along those of size 1, to fill `shape`.
    #[must_use]
    pub fn broadcast(&self, shape: &[usize]) -> Self {
        let mut strides = vec![0; shape.len() - self.shape.len()];
        strides.extend(self.axes().map(|(size, stride)| if size == 1 { 0 } else { stride }));
        Self { shape: shape.to_vec(), strides, offset: self.offset }
    }

    /// Shrinks each dimension that only repeats to size 1.
    #[must_use]
    pub fn unbroadcast(&self) -> Self {
        let sizes = self.axes().map(|(size, stride)| if stride == 0 { size.min(1) } else { size });
        Self { shape: sizes.collect(), ..self.clone() }
    }

    /// The same elements in the same order under another shape, if strides can say so.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        if self.is_dense() {
            return Some(Self { offset: self.offset, ..Self::dense(shape) });
        }
        let [merged] = Self::coalesce([self]);
        let mut runs = merged.axes().rev();
        let (mut left, mut stride) = (1, 0);
        let mut strides = vec![0; shape.len()];
        for (axis, &size) in shape.iter().enumerate().rev() {
            if left == 1 && size != 1 {
                (left, stride) = runs.next()?;
            }
            if left % size != 0 {
                return None;
            }
            strides[axis] = stride;
            (left, stride) = (left / size, stride * size as isize);
        }
        Some(Self { shape: shape.to_vec(), strides, offset: self.offset })
    }

    /// [`Self::coalesce_all`] for a fixed number of layouts.
    pub fn coalesce<const N: usize>(layouts: [&Self; N]) -> [Self; N] {
        let mut merged = Self::coalesce_all(&layouts).into_iter();
        std::array::from_fn(|_| merged.next().expect("one layout out for each one in"))
    }

    /// Layouts of one shape, walked in the same order with as few dimensions as all allow.
    pub fn coalesce_all(layouts: &[&Self]) -> Vec<Self> {
        let scalar = |layout: &&Self| Self { offset: layout.offset, ..Self::dense(&[]) };
        let mut merged: Vec<Self> = layouts.iter().map(scalar).collect();
        let shape = layouts.first().map_or(&[][..], |layout| &layout.shape);
        for (axis, &size) in shape.iter().enumerate().filter(|&(_, &size)| size != 1) {
            let joins = merged.iter().zip(layouts).all(|(outer, layout)| {
                outer.strides.last() == Some(&(layout.strides[axis] * size as isize))
            });
            for (outer, layout) in merged.iter_mut().zip(layouts) {
                let joined = joins.then(|| outer.strides.pop().and(outer.shape.pop())).flatten();
                outer.shape.push(joined.unwrap_or(1) * size);
                outer.strides.push(layout.strides[axis]);
            }
        }
        merged
    }
}

#[cfg(test)]
mod tests {
    use super::Layout;

    fn positions(layout: &Layout) -> Vec<usize> {
        layout.positions().collect()
    }

    #[test]
    fn a_backward_slice_walks_down() {
        let layout = Layout::dense(&[2, 5]).sliced(&[0, 4], &[1, -2], &[2, 3]);
        assert_eq!(positions(&layout), [4, 2, 0, 9, 7, 5]);
        assert_eq!(layout.span(), 0..10);
    }

    #[test]
    fn a_reshape_splits_strided_dimensions_but_cannot_join_them() {
        let layout = Layout::dense(&[4, 6]).transposed(&[1, 0]);
        let split = layout.reshaped(&[2, 3, 1, 2, 2]).unwrap();
        assert_eq!(positions(&split), positions(&layout));
        assert_eq!(layout.reshaped(&[24]), None);
        assert_eq!(layout.reshaped(&[4, 6]), None);
    }

    #[test]
    fn coalescing_stops_where_any_layout_disagrees() {
        let bias = Layout::dense(&[4]).broadcast(&[2, 3, 4]);
        let [dense, bias] = Layout::coalesce([&Layout::dense(&[2, 3, 4]), &bias]);
        assert_eq!((dense.shape, dense.strides), (vec![6, 4], vec![4, 1]));
        assert_eq!(bias.strides, [0, 1]);
    }
}
